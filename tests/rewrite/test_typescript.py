import pytest

from forkpoint.languages.javascript.source.rewrite import rewrite

CASES = [
    ("interface Row { n: number }; const r: Row[] = [{n: 3}]; (r[0] as Row).n", 3),
    ("type A<T> = {a: T}\nlet a!: A<1>; a = {a: 1} satisfies A<1>; a!.a!", 1),
    ("function id<T>(x: T, y?: T, ...z: T[]): T { return x }\nid<number>(4)", 4),
    ("const id = x => x; await id<Row>({n: 1})", {"n": 1}),
    ("const id = (x, y) => y; id<Map<string, Array<A | B>>>(1, 2)", 2),
    ("[...new Set<string>(['a'])]", ["a"]),
    ("const id = <T,>(x: T): x is T => x; id(<number>5)", 5),
    ("(() => <any>{a: 1})()", {"a": 1}),
    ("const f = async <\nT\n>(a: T): Promise<{\nb: T\n}> => ({b: a}); await f(1)", {"b": 1}),
    ("function f(this: A, a: 1): asserts a { return a }\nf(1)", 1),
    ("function f(a: 1): 1\nfunction f(a: 2): 2\nfunction f(a) { return a }\nf(2)", 2),
    ("declare const a: 1; declare function f(): void; declare global {}\ntypeof a", "undefined"),
    ("import type A from 'a'; import {type B} from 'b'; export type {A}; export interface C {}\n1", 1),
    ("namespace A.B { export type C = 1 }\n1", 1),
    ("try { throw 1 } catch (e: unknown) { e }", 1),
    ("let a: A\n[1].length", 1),
    ("let a = 1\ntype A = 1\n(a)", 1),
    ("let a = 1\nconst b = a as A\n`x`", "x"),
    ("const a = 1 as A\n[1, 2].length", 2),
    ("const f = x => x; await f<{a: string}[]>([1])", [1]),
    ("const f = x => x; f<'a' | 'b'>(1) + f<A[]>(2)", 3),
    ("for (const [k, v] of Object.entries({a: 1}) as [string, number][]) k + v", "a1"),
    ("const o = {m<T>(a?: T): T { return a }, get b(): 1 { return 1 }} as const; o.m(o.b)", 1),
    ("const f = ({a = 1}: {a?: number} = {}, b: () => void = null) => a; f()", 1),
    ("const r = await Promise.all<A>([1].map(async (x: A): Promise<A> => x)); r?.[0]!", 1),
    ("if (0) type A = 1\n2", 2),
    ("let a = 1; (a as any) += 1; a!++; a", 3),
    (
        "interface A<in T> {}\ntype B<out T, in out U = 1> = 1\nclass C<\n in T extends D> {}\n1",
        1,
    ),
    ("interface A<in T> {}\nconst out = {a: 1}; ['<in T>', out, out as B]", ["<in T>", {"a": 1}, {"a": 1}]),
    ("export type * from 'a'; export type * as b from 'b'\n1", 1),
    ("let a: import('a').B<string>[] = [1], b: import(\"@b/c\").D[]; a", [1]),
    (
        "type A = keyof readonly [symbol: 1, any?: 2]; const b: {abstract: 1} = {abstract: 1}; b",
        {"abstract": 1},
    ),
    ("class A { static accessor a = 1; static [key: string]: 1; static b = 2 }\n[A.a, A.b]", [1, 2]),
    ("abstract class A { abstract accessor a: 1; abstract override readonly b: 1 }\nObject.keys(new A)", []),
    ("let a = 0; { using b: Disposable = {[Symbol.dispose]() { a++ }} }\na", 1),
    ("const t = s => s[0]; t<A>`a` + t<A, B<C>>`b`", "ab"),
    ("const o = {t: (s, x) => x}; await o.t<{\n id: 'a' | 1\n}[]>`a${2}` + o.t<A>`${1}`", 3),
    ("const a: 1 = 1; [`x<b>`, `${a}y<i>`, `p<a ${a as 1}>`]", ["x<b>", "1y<i>", "p<a 1>"]),
    ("class A<const in T> {}\n1", 1),
    ("const f = x => x; const g = f<A>; g?.<A>(1)", 1),
    (
        "enum E {A, B = 4, C, D = B | 2, default, 'x-y' = 's',}\n[E.A, E.C, E.D, E[7], E['x-y'], 's' in E]",
        [0, 5, 6, "default", "s", False],
    ),
    (
        "enum E {A}\nconst enum E {B = E.A + 1}\nfunction f() { enum E {C}; return E.C }\n[E.A, E.B, f()]",
        [0, 1, 0],
    ),
    (
        """
        abstract class A<T> implements I {
          abstract a: T
          declare b: T;
          [key: string]: any
          private static readonly c?: T = 1
          d!: T
          abstract m(): void
          n(a: 1): 1
          n(a) { return a }
          constructor(protected e: T, readonly f = 2) {}
        }
        class B extends A<number> {
          constructor(public g: number) { // why
            super(1)
            this.h = this.g + 1
          }
          public override m?(): void {}
        }
        [Object.keys(new B(3)), new B(3), A.c]
        """,
        [["d", "e", "f", "g", "h"], {"e": 1, "f": 2, "g": 3, "h": 4}, 1],
    ),
]


@pytest.mark.parametrize(("source", "expected"), CASES)
async def test_types_are_erased(repl, source, expected):
    assert await repl.value(source) == expected


async def test_an_enum_is_replaced_by_a_later_script(repl):
    assert await repl.value("enum E {A}", "enum E {B}", "E") == {"0": "B", "B": 0}


def test_lines_and_columns_stay():
    line = "const a: Map<string, A> = f<A>(null.x as A)"
    text = rewrite(f"interface A {{\n  a: 1\n}}\nenum E {{\n  A\n}}\n{line}")
    assert text.split("\n")[7].index("null.x") == line.index("null.x")
