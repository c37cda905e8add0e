"""An interpreter's journal, kept in a LangGraph checkpointer."""
