"""The trusted process that owns a family of sandboxes: their files, namespaces and lifetimes.

It is pid 1 of the namespace that holds them all, so when it ends the kernel ends everything. Only the
host talks to it. A worker forks itself, among untrusted code, so each branch is checked here first.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import resource
import select
import signal
import socket
import struct
from collections.abc import Callable, Iterator
from typing import NoReturn

from . import commands, handles, isolation, linux, processes, watching, wire
from .changes import Changes
from .layers import Layers
from .processes import Process
from .wire import Message

SYSTEM = "/system"
# The kernel counts a branch's Python processes against each of its ancestors too. This is for them all.
_FAMILY_PROCESSES = 8192
_START_WORKER = "import sys; del sys.path[0]; from _forkpoint.worker import main; main()"


# Not dataclasses: importing that module would add a quarter to the time that a sandbox takes to open.
class Nest:
    """A worker's PID namespace. It outlives the worker while branches or templates are inside it."""

    def __init__(self, first: Process, parent: Nest | None) -> None:
        self.first, self.parent = first, parent
        self.worker: Process | None = None
        self.residents: set[Nest | Frozen] = set()
        self.nested = 0
        self.vacated = False

    def lineage(self) -> Iterator[Nest]:
        nest: Nest | None = self
        while nest:
            yield nest
            nest = nest.parent

    def own_processes(self) -> list[int]:
        """The worker and its programs."""
        others = [each.first if isinstance(each, Nest) else each.template for each in self.residents]
        return processes.descendants(self.first.pid, {process.pid for process in others if process})


class Frozen:
    def __init__(self, layers: list[str]) -> None:
        self.layers = layers
        self.nest: Nest | None = None
        self.template: Process | None = None


class Box:
    def __init__(self, writable: str, lower: list[str]) -> None:
        self.writable, self.lower = writable, lower
        self.namespaces: list[int] = []
        self.shell: Process | None = None
        self.nest: Nest | None = None
        self.changes: Changes | None = None

    @property
    def root(self) -> str:
        return f"/layers/{self.writable}/root"

    def on_mapped(self, pid: int, inode: int) -> None:
        if self.changes:
            self.changes.on_mapped(pid, inode)


class Keeper:
    """Each `on_` method answers one request. The descriptors it returns are closed once sent."""

    def __init__(self, channel: socket.socket, settings: Message) -> None:
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        self._channel = channel
        self._settings = settings
        self._layers = Layers(settings["disk_bytes"])
        self._kinds = {"ipc": linux.NEW_IPC} | ({} if settings["network"] else {"net": linux.NEW_NET})
        self._boxes: dict[int, Box] = {}
        self._frozen = {0: Frozen([self._layers.skeleton(settings, SYSTEM)])}
        self._events = select.poll()
        self._listeners: dict[int, Box] = {}
        allowed = resource.getrlimit(resource.RLIMIT_NPROC)[1]
        wanted = max(_FAMILY_PROCESSES, settings["processes"])
        self._ceiling = wanted if allowed == resource.RLIM_INFINITY else min(wanted, allowed)

    def serve(self) -> None:
        self._events.register(self._channel, select.POLLIN)
        with contextlib.suppress(EOFError):
            while True:
                for descriptor, event in self._events.poll():
                    if descriptor not in self._listeners:
                        self._answer(*wire.receive(self._channel))
                    elif event & select.POLLIN:
                        watching.answer(descriptor, self._listeners[descriptor].on_mapped)
                    elif event & select.POLLHUP:  # All that it watched have ended.
                        self._events.unregister(descriptor)
                        del self._listeners[descriptor]
                        os.close(descriptor)

    def _answer(self, request: Message, received: list[int]) -> None:
        identity = request.pop("id")
        try:
            reply, results = {}, getattr(self, f"on_{request.pop('do')}")(*received, **request) or []
        except Exception as error:
            reply, results = wire.failure(error), []
        wire.close_all(received)
        with contextlib.suppress(ConnectionError):
            wire.send(self._channel, {**reply, "id": identity}, results)
        wire.close_all(results)

    def on_seed(self, archive: int) -> None:
        self._frozen[0].layers.append(self._layers.unpack(archive))

    def on_restore(self, bundle: int) -> None:
        self._frozen[0].layers.insert(0, self._layers.restore(bundle, self._frozen[0].layers[0]))

    def _new_changes(self, box: Box) -> Changes:
        system = {path for kind in ("shared", "files", "links") for path in self._settings[kind]}
        # The host counts exactly. This only keeps a bundle, with its entries' own lines, within bounds.
        return Changes(box.writable, system, most_bytes=3 * self._settings["disk_bytes"])

    def on_track(self, *, box: int, restored: bool) -> None:
        """Comes before any command. Unless the files were `restored`, the first changes are all of them."""
        changes = self._boxes[box].changes = self._new_changes(self._boxes[box])
        if restored:
            changes.start_from_here()

    def on_bundle(self, *, box: int, whole: bool) -> list[int]:
        """Returns all the files, or the changes since the last that were marked as saved."""
        changes = self._new_changes(self._boxes[box]) if whole else self._boxes[box].changes
        assert changes
        with open(handles.memory_file("bundle"), "wb") as bundle:
            changes.write(bundle)
            return [os.dup(bundle.fileno())]

    def on_mark_saved(self, *, box: int) -> None:
        changes = self._boxes[box].changes
        assert changes
        changes.mark_saved()

    def on_create(self, *, box: int, frozen: int, hint: str | None) -> list[int]:
        """Returns the socket for tool calls; or, if a template is to make the namespaces, the files."""
        source = self._frozen[frozen]
        created = Box(self._layers.overlay(source.layers, hint), self._layers.retain(source.layers))
        self._boxes[box] = created
        if source.template:
            return [linux.clone_tree(created.root)]
        linux.unshare(sum(self._kinds.values()))
        return [self._connect(created, "self")]

    def _connect(self, box: Box, process: int | str) -> int:
        box.namespaces = [os.open(f"/proc/{process}/ns/{kind}", os.O_RDONLY) for kind in self._kinds]
        if "net" in self._kinds:
            linux.join(box.namespaces[-1])
        with socket.socket() as listener:
            if "net" in self._kinds:
                set_interface_flags, up = 0x8914, 1
                fcntl.ioctl(listener, set_interface_flags, struct.pack("16sH22x", b"lo", up))
            listener.bind(("127.0.0.1", 0))
            listener.listen(4096)
            return listener.detach()

    def _start(self, box: Box, channel: int, kept: list[int], run: Callable[[], None]) -> Process:
        """Runs `run` as pid 1 of a new namespace among the box's files, in a user namespace of its own."""
        ours, theirs = wire.pair()
        with ours, theirs:
            pid = linux.fork_into(linux.NEW_PID | linux.NEW_MOUNT)
            if not pid:
                self._become(box, theirs, channel, kept, run)
            process = Process.of(pid)
            theirs.close()
            with contextlib.suppress(EOFError):
                for listener in wire.receive(ours)[1]:
                    self._listeners[listener] = box
                    self._events.register(listener, select.POLLIN)
            return process

    def _become(
        self, box: Box, keeper: socket.socket, channel: int, kept: list[int], run: Callable[[], None]
    ) -> NoReturn:
        try:
            wire.send(keeper, {}, watching.listen(mappings=bool(box.changes)))
            for namespace in box.namespaces:
                linux.join(namespace)
            isolation.enter_root(linux.clone_tree(box.root), self._settings["shared"], SYSTEM)
            isolation.close_all_but(channel, *kept)
            for _ in range(3):
                os.set_inheritable(os.open("/dev/null", os.O_RDWR), True)
            os.setsid()
            linux.unshare(linux.NEW_USER)
            isolation.map_user()
            run()
        except BaseException as error:
            wire.send(wire.connect(channel), wire.failure(error))
        finally:
            os._exit(1)

    def on_start_shell(self, channel: int, *, box: int) -> None:
        def run() -> None:
            # Commands never fork a sandbox, and a namespace would let them mount past the disk limit.
            isolation.write_setting("/proc/sys/user/max_user_namespaces", "0")
            linux.drop_capabilities()
            isolation.filter_system_calls(nesting=False)
            commands.Server(wire.connect(channel), self._settings).serve()

        target = self._boxes[box]
        if target.shell:
            target.shell.end()
            target.shell = None
        target.shell = self._start(target, channel, [], run)

    def on_start_python(self, channel: int, output: int, *, box: int) -> None:
        def run() -> None:
            linux.drop_capabilities()
            resource.setrlimit(resource.RLIMIT_NPROC, (self._ceiling, self._ceiling))
            isolation.filter_system_calls(nesting=True)
            if os.fork():
                isolation.hold_namespace()
            os.dup2(output, 1)
            os.dup2(output, 2)
            os.set_inheritable(channel, True)
            isolation.prepare_to_execute(self._settings["memory_bytes"])
            python = self._settings["python"]
            arguments = [python, "-u", "-c", _START_WORKER, str(channel)]
            os.execve(python, arguments, self._settings["variables"])

        self.on_stop_python(box=box)
        target = self._boxes[box]
        target.nest = Nest(self._start(target, channel, [output], run), None)

    def on_limit_python(self, worker: int, *, box: int) -> None:
        nest = self._boxes[box].nest
        assert nest
        nest.worker = Process(worker)
        self._limit(nest)

    def _limit(self, nest: Nest) -> None:
        if nest.worker and not nest.worker.has_ended():
            allowed = min(self._settings["processes"] * (1 + nest.nested), self._ceiling)
            with contextlib.suppress(ProcessLookupError):
                resource.prlimit(nest.worker.pid, resource.RLIMIT_NPROC, (allowed, self._ceiling))

    def _count(self, nest: Nest, change: int) -> None:
        for ancestor in nest.lineage():
            ancestor.nested += change
            self._limit(ancestor)

    def on_freeze(self, template: int | None = None, *, box: int, frozen: int) -> None:
        source = self._boxes[box]
        layers = self._layers.freeze(source.writable) + self._layers.retain(source.lower)
        result = self._frozen[frozen] = Frozen(layers)
        if template is not None:
            nest, process = source.nest, Process(template)
            if not nest or int(process.status()["PPid"]) != nest.first.pid:
                process.forget()
                raise ValueError("the copy of its Python process is not where it should be")
            result.nest, result.template = nest, process
            nest.residents.add(result)
            self._count(nest, +1)
            # A user namespace takes its maker's limit as the cap on its parent's whole count.
            resource.prlimit(process.pid, resource.RLIMIT_NPROC, (self._ceiling, self._ceiling))

    def on_adopt(self, first: int, worker: int, *, box: int, frozen: int) -> list[int]:
        """Takes charge of a branch that a template has made, and returns its socket for tool calls."""
        target, source = self._boxes[box], self._frozen[frozen]
        assert source.nest and source.template
        process = Process(first)
        status = process.status()
        if int(status["PPid"]) != source.template.pid or status["NSpid"].split()[-1] != "1":
            process.forget()
            raise ValueError("the branch has no PID namespace of its own")
        nest = target.nest = Nest(process, source.nest)
        source.nest.residents.add(nest)
        self._count(source.nest, +1)
        nest.worker = Process(worker)
        self._verify(nest.worker, nest.first, source.template, target)
        self._limit(nest)
        return [self._connect(target, nest.worker.pid)]

    def _verify(self, worker: Process, first: Process, template: Process, box: Box) -> None:
        status = worker.status()
        if int(status["PPid"]) != first.pid:
            raise ValueError("the branch's Python process is outside its namespace")
        if int(status["CapPrm"], 16) or int(first.status()["CapPrm"], 16):
            raise ValueError("the branch kept its capabilities")
        for kind in ("user", "mnt", "pid", *self._kinds):
            if worker.namespace(kind) == template.namespace(kind):
                raise ValueError(f"the branch shares its parent's {kind} namespace")
        if os.stat(f"/proc/{worker.pid}/root").st_dev != os.stat(box.root).st_dev:
            raise ValueError("the branch is not among its own files")

    def on_permit_wall(self, *, box: int) -> None:
        """Refuses unless a wall would part the worker from its branches, and from no program of its own."""
        nest = self._boxes[box].nest
        if not (nest and nest.worker and nest.residents and nest.own_processes() == [nest.worker.pid]):
            raise ValueError("it has no branches, or has programs running")

    def on_stop_python(self, *, box: int) -> None:
        target = self._boxes[box]
        nest, target.nest = target.nest, None
        if not nest:
            return
        nest.vacated = True
        if nest.worker:
            nest.worker.forget()
            nest.worker = None
        if nest.residents:
            processes.kill_all(nest.own_processes)
        self._collect(nest)

    def _collect(self, nest: Nest) -> None:
        for each in nest.lineage():
            if each.residents or not each.vacated:
                return
            each.first.end()
            if each.parent:
                each.parent.residents.remove(each)
                self._count(each.parent, -1)

    def on_close(self, *, box: int) -> None:
        if box not in self._boxes:
            return
        target = self._boxes[box]
        lingers = bool(target.nest and target.nest.residents)
        self.on_stop_python(box=box)
        del self._boxes[box]
        if target.shell:
            target.shell.end()
        wire.close_all(target.namespaces)
        try:
            if lingers:
                self._layers.empty(target.writable)
        finally:
            self._layers.release([target.writable, *target.lower])

    def on_discard(self, *, frozen: int) -> None:
        source = self._frozen.pop(frozen, None)
        if not source:
            return
        self._layers.release(source.layers)
        if source.nest and source.template:
            source.template.end()
            source.nest.residents.remove(source)
            self._count(source.nest, -1)
            self._collect(source.nest)
