"""`forkpoint worker` and a Temporal server, with their default settings. The client is the command line."""

from tests.suite.hosts import cli


class Adapter(cli.Adapter):
    service = family = "temporal"
    imports = (*cli.Adapter.imports, "forkpoint.cli.worker", "forkpoint.cli.temporal")
    tools = ()  # they are the worker's

    @property
    def where(self):
        return ["--temporal", self.setup.address]

    async def launch(self, *words):
        return await super().launch(*words, TEMPORAL_TASK_QUEUE=self.setup.id)

    async def start(self):
        worker = await self.launch("worker", *super().tools, f"--language={self.setup.language}")
        await worker.logs("Serving")
