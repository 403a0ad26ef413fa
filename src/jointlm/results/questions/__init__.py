"""The questions that follow a fit. Each supplies its linear map, or its statistic, and returns a plain table."""
