# The OpenAI Agents SDK, which cannot be installed beside LangGraph, on the oldest supported Python.
dependencies:
  - python=3.10
  - httpx=0.28
  - openai-agents=0.10
  - hypothesis
  - pytest
  - uvicorn
  - mypy=1.20
  - pip
