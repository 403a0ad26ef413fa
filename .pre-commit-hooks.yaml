- id: jointlm-check
  name: jointlm check
  description: List the mistakes in spec files.
  entry: jointlm check
  language: python
  files: \.jlm$
- id: jointlm-fmt
  name: jointlm fmt
  description: Give spec files the canonical layout.
  entry: jointlm fmt
  language: python
  files: \.jlm$
