# LangGraph, and the tools that check and build the package.
dependencies:
  - python=3.12
  - httpx=0.28
  - langgraph=1.1
  - langchain=1.2
  - hypothesis
  - pytest
  - uvicorn
  - mypy=1.20
  - ruff=0.16
  - pyyaml
  - hatchling
  - pip
  - python-build
