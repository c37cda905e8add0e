from tests.langchain.checkpointers import (  # noqa: F401
    checkpointer,
    checkpointer_address,
    durable_address,
    postgres,
)
