"""Marks where jointlm.lark is: this folder in an editable install, and site-packages in any other."""
