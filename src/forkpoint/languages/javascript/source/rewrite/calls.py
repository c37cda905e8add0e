"""Tell each call of a tool where it stands: `tools.pay(order)` becomes `tools.pay(order,"$fp$",3,7)`.

The bridge can also find a call's line in a stack trace, but that costs more than the rest of the call.
"""

from .survey import Survey
from .text import Edits, field, parts


def mark_calls(survey: Survey, edits: Edits) -> None:
    # A script that does anything else with `tools` may put a function of its own there, which would be
    # handed the extra arguments.
    if survey.tools_named != len(survey.tool_calls):
        return
    for call in survey.tool_calls:
        arguments = field(call, "arguments")
        if arguments.type != "arguments":  # a tagged template
            continue
        given = [each for each in parts(arguments) if each.is_named]
        row, column = call.start_point
        mark = f',"$fp$",{row + 1},{column + 1}'
        if not given:
            edits.wrap(arguments.start_byte + 1, arguments.end_byte, f"void 0{mark}")
        elif len(given) == 1 and given[0].type != "spread_element":
            edits.around(given[0], after=mark)
