channels:
  - conda-forge
dependencies:
  - python=3.12
  - langgraph=1.1
  # For the checks alone.
  - mypy=1.20
  - ruff=0.16
