"""The code that runs inside a workflow. It must be deterministic, and it loads no LangChain."""
