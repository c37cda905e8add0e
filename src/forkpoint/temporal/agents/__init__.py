"""All that needs LangChain or Deep Agents. The rest of the package imports it only on use."""
