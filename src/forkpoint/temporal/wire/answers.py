"""Results, plans, claims and errors, as the JSON data in which a workflow and its clients exchange them."""

from typing import Any

from temporalio.exceptions import ApplicationError

from forkpoint import journal, values
from forkpoint.driver.attachments import Attachment
from forkpoint.driver.effects.staging import Claim
from forkpoint.driver.plans import Plan, plan_json, terms_of
from forkpoint.driver.results import Failure, Result, pending_from, result_json
from forkpoint.errors import ConflictError, ForkpointError, NotFoundError, UsageError


def of_result(result: Result) -> dict[str, Any]:
    data = {**result_json(result), "text": result._text}
    if result.attachments:
        data["attachments"] = [each._stored()._asdict() for each in result.attachments]
    return data


def result_in(data: dict[str, Any]) -> Result:
    return Result(
        status=data["status"],
        value=data["value"],
        stdout=data["stdout"],
        error=data["error"] and Failure(**data["error"]),
        pending=[pending_from(call) for call in data["pending"]],
        notes=data["notes"],
        attachments=[Attachment._of(journal.Attached(**each)) for each in data.get("attachments", ())],
        _text=data["text"],
    )


def of_plan(plan: Plan) -> dict[str, Any]:
    return {**plan_json(plan), "plan": plan.dump(), "result": plan.result and of_result(plan.result)}


def plan_in(data: dict[str, Any]) -> Plan:
    return Plan(terms_of(Plan.load(data["plan"])), data["result"] and result_in(data["result"]))


def claim_in(data: Any) -> Claim:
    try:
        wanted: Claim = journal.parse(Claim, data)
    except ValueError:
        raise UsageError("This is not a claim. A staged branch sends its own, when it commits.") from None
    return wanted


def error_in(cause: BaseException, lead: str = "") -> ForkpointError:
    """Ours again, after Temporal has carried it by the name of its class."""
    if not isinstance(cause, ApplicationError):
        return ConflictError(f"{lead}{cause}")
    kinds = {kind.__name__: kind for kind in (UsageError, NotFoundError)}
    return kinds.get(cause.type or "", ConflictError)(f"{lead}{values.well_formed(cause.message)}")
