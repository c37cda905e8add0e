"""The command line, on an SQLite store. Each request is a process of its own."""

import importlib
import json
import sys
import uuid
from pathlib import Path

from forkpoint.cli import main
from tests.suite import adapters, schemas
from tests.suite.replies import Killed, Refused

TOOLS = Path(__file__).parents[1] / "tools"


def forkpoint(*words):
    sys.argv = ["forkpoint", *map(str, words)]
    main()


class Adapter(adapters.Adapter):
    imports = ("forkpoint.cli.scripts", "forkpoint.cli.runs", "forkpoint.cli.record", "forkpoint.mcp")

    @classmethod
    def warm(cls):
        super().warm()
        for module in cls.imports:
            importlib.import_module(module)

    @property
    def where(self):
        return ["--store", self.setup.store]

    @property
    def tools(self):
        words = [f"--tools={TOOLS / name}.py" for name in self.setup.tool_files]
        if self.setup.schemas:
            if not (config := self.setup.folder / "servers.json").exists():
                config.write_text(json.dumps(schemas.CONFIG))
            words.append(f"--mcp={config}")
        return words

    @property
    def options(self):
        """For a command that starts scripts."""
        chosen = self.setup.limits | self.setup.language_option
        return [f"--{name.replace('_', '-')}={value}" for name, value in chosen.items()]

    async def launch(self, *words, **environment):
        return await self.spawn(forkpoint, *words, *self.where, **environment)

    async def command(self, *words):
        """What it printed on stdout."""
        process = await self.launch(*words)
        try:
            output = await process.reader.read()
            if process.killed:
                raise Killed
        finally:
            await process.kill()
        if not output:
            errors = process.log.read_text()
            assert "Error: " in errors and "Traceback" not in errors, errors
            raise Refused(errors.partition("Error: ")[2])
        return output.decode()

    async def run(self, name, code, *more):
        id = uuid.uuid4().hex
        (script := self.setup.folder / id).write_text(code)
        words = [script, "--name", name, "--id", id, *more, *self.tools, *self.options]
        return json.loads(await self.command("run", *words, "--json"))

    async def resume(self, name, **decisions):
        return json.loads(await self.command("resume", name, *flags(**decisions), *self.tools, "--json"))

    async def cancel(self, name):
        await self.command("cancel", name, "--json")

    async def pending(self, name):
        return json.loads(await self.command("show", name, "--json"))["result"]["pending"]

    async def position(self, name):
        return json.loads(await self.command("show", name, "--json"))["history"][-1]["position"]

    async def fork(self, name, branch, at):
        return (await self.command("fork", name, branch, *([] if at is None else ["--at", at]))).strip()

    async def repair(self, name, code):
        return await self.run(name, code, "--repair")

    async def revert(self, name):
        return await self._advance("revert", name)

    async def calls(self, name):
        return json.loads(await self.command("calls", name, "--json"))

    async def preview(self, name, **amendments):
        return await self._advance("preview", name, *flags(**amendments))

    async def approve_plan(self, name, plan, by):
        return await self._advance("approve", name, "--plan", plan["id"], "--by", by)

    async def stage(self, name, codes):
        branches = []
        for branch, code in codes.items():
            await self.command("fork", name, branch, "--effects=stage")
            await self.run(branch, code)
            branches.append(
                {"name": branch, "plan": json.loads(await self.command("plan", branch, "--json"))}
            )
        return branches

    async def commit(self, name, branch, by):
        await self._advance("commit", branch["name"], "--plan", branch["plan"]["id"], "--by", by)

    async def _advance(self, *words):
        return json.loads(await self.command(*words, *self.tools, "--json"))


def flags(approve=(), reject=(), retry=(), edit=None, results=None, by=None):
    ids = {"approve": approve, "reject": reject, "retry": retry, "by": [by] if by else []}
    values = {"edit": edit or {}, "result": results or {}}
    return [
        *(f"--{verb}={id}" for verb, each in ids.items() for id in each),
        *(
            f"--{verb}={id}={json.dumps(value)}"
            for verb, each in values.items()
            for id, value in each.items()
        ),
    ]
