"""The entry that ends a script, with the notes that tell its author which effects happened."""

from typing import NamedTuple

from forkpoint.driver import attachments
from forkpoint.driver.ledger import Ledger
from forkpoint.journal import BRANCH_TOOL, EXTERNAL, QUESTION, End, Failure, Stopped
from forkpoint.languages.protocol import Reply


class Wording(NamedTuple):
    """How this host's user asks for a repair. The defaults are the library's."""

    repair: str | None = "pass it to repair()"
    """Completes "correct the script and ...". None if the host cannot repair."""
    allow_changed: str = "allow_changed=True"


def ending(time: int, ledger: Ledger, reply: Reply, stdout: str, wording: Wording, ran: bool = True) -> End:
    """With `ran`, the notes count the calls that ran, if the script did not go as it was written."""
    script = ledger.script
    assert script is not None
    reads = (BRANCH_TOOL, *(ledger.surface.reads if ledger.surface else ()))
    again = script.redo is not None and script.redo.kind in ("repair", "commit")
    is_plain = not (again or reply.failure or ledger.tally.any)
    told = []
    if not is_plain:
        unfinished = [
            call.tool
            for call in ledger.calls.values()
            if call.state == "running" or call.reason in ("uncertain", EXTERNAL, QUESTION)
        ]
        always = again or reply.failure is not None
        told = ledger.tally.notes(ledger.ran, unfinished, reads, always=always, count_ran=ran)
    had_effects = any(tool not in reads for tool in ledger.ran) or (
        again and ledger.latest and ledger.latest.record
    )
    if ledger.taken_by is not None:
        told.append(
            f"The branch {ledger.taken_by!r} has committed this script, and its other calls are made there. "
            "Do not send it again."
        )
    elif reply.failure and had_effects and wording.repair and not ledger.is_reverting:
        told.append(
            f"To finish the job, correct the script and {wording.repair}, as the very next script. Keep "
            "the calls that have happened as they were: they get their recorded results, and do not run "
            "again. Sent as an ordinary script, it would repeat them."
        )
    if reply.failure and _lacks_attach(ledger, reply.failure):
        told.append(
            "This interpreter was started by an earlier release, which had no attach(). To send an image "
            "or a PDF, return it as part of the result."
        )
    halted = ledger.halts_at(reply.failure)
    if ledger.to_commit and halted:
        told.append(
            f"The commit has stopped here, and its {len(ledger.to_commit):,} later script(s) wait. "
            "Repair this script to go on, or cancel to give them up."
        )
    goes_on = bool(ledger.to_commit) and not halted
    budget, found = script.budget, attachments.Found()
    if budget.attachment_bytes is not None:
        found = attachments.find(
            reply.value, reply.attached, budget.attachment_bytes, budget.max_output_chars
        )
    return End(
        time,
        script.id,
        reply.value if budget.keep_value else None,
        reply.text,
        reply.failure,
        stdout,
        reply.notes,
        (*told, *found.notes),
        ledger.span,
        goes_on,
        found.attachments,
        found.text,
    )


def _lacks_attach(ledger: Ledger, failure: Failure) -> bool:
    """The prompt names it, since that does not depend on the run."""
    can_send = ledger.script is not None and ledger.script.budget.attachment_bytes is not None
    return can_send and failure[:2] == ("ReferenceError", "attach is not defined")


def stopped_ending(time: int, ledger: Ledger, wording: Wording) -> End:
    script, stopped = ledger.script, ledger.stopped
    assert script is not None and stopped is not None
    notes = [] if script.code is None else _undo_notes(ledger, stopped)
    reply = Reply(None, "", stopped.failure, notes)
    return ending(time, ledger, reply, stopped.stdout, wording, ran=not notes)


def _undo_notes(ledger: Ledger, stopped: Stopped) -> list[str]:
    ran = ", ".join(f"{tool} ({count})" for tool, count in ledger.ran.items())
    notes = [
        "The script was undone: variables are as they were before it. "
        + (f"These calls ran, and their effects remain: {ran}." if ran else "No call ran.")
    ]
    if withdrawn := sum(call.owner is None for call in ledger.calls.values()):
        notes.append(f"{withdrawn} call(s) had not started, and were withdrawn.")
    if unknown := sorted({call.tool for call in ledger.calls.values() if call.owner is not None}):
        notes.append(f"Calls to these tools were cut off, and may have taken effect: {', '.join(unknown)}.")
    if stopped.drop_timers:
        notes.append(
            "A timer set by an earlier script was at fault, so all timers were cleared. Run this again."
        )
    return notes
