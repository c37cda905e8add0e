"""Generate valid programs that end, full of declarations, jumps and missing semicolons."""

import random

VARIABLES = ["a", "b", "c"]
FUNCTIONS = ["f", "g"]
LEXICALS = ["p", "q", "r"]
NAMES = VARIABLES + FUNCTIONS + LEXICALS


class Generator:
    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)
        self._choice = self._random.choice
        self._count = 0

    def program(self) -> str:
        directive = self._choice(["", "", "", "'use strict';"])
        # Declared first: the REPL forgives some uses of a name before its declaration.
        start = self._choice(
            ["let p = 1, q, r = 2", "let [p, q] = [3], {r} = {r: 4}", "class p {} let q = () => {}, r"]
        )
        # Where the last statement has no value, eval looks further back and the REPL does not.
        last = self._choice([self._compound(3, ()), self._expression() + self._end()])
        return f"{directive}{start};{self._list(3, (), top=True)};void 0;{last}"

    def _number(self) -> int:
        self._count += 1
        return self._count

    def _end(self) -> str:
        return self._choice([";", ";", "\n", " // why\n", "; /* why */ ", " /* a\nb */ ", "\n\n  "])

    def _expression(self) -> str:
        name = self._choice(NAMES)
        number = self._number()
        return self._choice(
            [
                f"{number}",
                f"log({number})",
                f"log(typeof {name} == 'undefined' ? 0 : {name})",
                f"globalThis.{self._choice(VARIABLES)} = {number}",
                f"q = {number}",
                f"({number})",
                f"[{number}].length",
            ]
        )

    def _list(self, depth: int, jumps: tuple[str, ...], *, top: bool = False) -> str:
        statements = [self._statement(depth, jumps) for _ in range(self._random.randint(0, 3))]
        extras = [
            # V8 alone gives a function in a block a completion value, which the 0 replaces.
            f"function {name}() {{ return {self._number()} }}{self._end()}0;"
            for name in FUNCTIONS
        ]
        if not top:
            extras[1] = self._choice([extras[1], f"let g = {self._number()}{self._end()}"])
            extras.append(f"const r = {self._number()}{self._end()}")
        for extra in extras:
            if self._random.random() < 0.25:
                statements.insert(self._random.randint(0, len(statements)), extra)
        return "".join(statements)

    def _statement(self, depth: int, jumps: tuple[str, ...]) -> str:
        if depth and self._random.random() < 0.45:
            return self._compound(depth, jumps)
        name, other, value = self._choice(VARIABLES), self._choice(VARIABLES), self._expression()
        simple = [value, value, value, f"var {name}", f"var {name} = {value}, {other}", "throw 0"]
        simple += [f"var {{x: {name}, y: [{other} = 1] = []}} = {{x: {value}}}", f"var {name} = () => {{}}"]
        return self._choice(simple + list(jumps)) + self._end()

    def _compound(self, depth: int, jumps: tuple[str, ...]) -> str:
        def block(*more: str) -> str:
            return "{" + self._list(depth - 1, jumps + more) + ";}" + self._choice(["", "\n", " // why\n"])

        def body(*more: str) -> str:
            return block(*more) if self._random.random() < 0.6 else self._statement(depth - 1, jumps + more)

        def case() -> str:
            return self._list(depth - 1, (*jumps, "break"))

        label, test, name = f"label{self._number()}", self._choice("01"), self._choice(VARIABLES)
        loop = ("break", "continue")
        return self._choice(
            [
                block,
                lambda: f"if ({test}) {body()}",
                lambda: f"if ({test}) {body()} else {body()}",
                lambda: f"for (var {name} of [1, 2]) {body(*loop)}",
                lambda: f"for (var {name} = 0, i{label} = 0; i{label}++ < 2;) {body(*loop)}",
                lambda: f"{label}: for (const p in {{x: 1, y: 2}}) {body(*loop, f'continue {label}')}",
                lambda: f"do {body(*loop)} while (0){self._end()}",
                lambda: f"{label}: {block(f'break {label}')}",
                lambda: f"try {block()} catch ({self._choice([name, 'e'])}) {block()}",
                lambda: f"try {block()} catch {block()} finally {{ log(0) }}",
                lambda: f"switch ({test}) {{ case 1: {case()}; default: {body('break')} }}",
            ]
        )()
