"""A Temporal workflow that tries to use a sandbox."""

from temporalio import workflow
from temporalio.deepagents import create_temporal_deep_agent

from forkpoint.langchain import SandboxBackend, SandboxPtcMiddleware


@workflow.defn
class UsesSandbox:
    @workflow.run
    async def run(self, how: str) -> None:
        backend = SandboxBackend()
        if how == "execute":
            backend.execute("true")
        elif how == "aexecute":
            await backend.aexecute("true")
        else:
            middleware = [SandboxPtcMiddleware(backend)]
            agent = create_temporal_deep_agent(model="scripted", backend=backend, middleware=middleware)
            await agent.ainvoke({"messages": "true"})
