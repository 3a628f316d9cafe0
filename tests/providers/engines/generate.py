"""Seeded users, rules and flags."""

import json
from random import Random

ARMS = ["a", "b", "c", "Z", "true", "false"]
VARIANTS = {arm: f"value of {arm}" for arm in ARMS}
#: The usual values of each attribute.
USUAL = {
    "plan": ["free", "pro", "Pro", "team"],
    "email": ["ann@example.com", "Bo@Example.com", "cy@shop.test", "x" * 30 + "@shop.test"],
    "joined": ["2024-12-31", "2025-03-01", "2025-03-01T09:00:00Z"],
    "age": [0, 1, 17, 18, 65, -3],
    "score": [0.5, 1.5, 17.25, 18.0],
    "beta": [True, False],
    "app": [
        "1.2.3",
        "1.10.0",
        "v2.0.0",
        "1.2",
        "2",
        "2-rc",
        "1.2.3-rc.1",
        "1.2.3-rc.10",
        "1.2.3+7",
    ],
    "roles": [[], ["admin"], ["dev", "admin"], ["dev"]],
    "cart": [[], [1], [5, 18], [2, 3, 4]],
    "org": [{"id": "o1", "seats": 5}, {"id": "o2", "seats": 18}, {"id": "o3"}],
}
ODD = [
    None,
    "",
    "18",
    "1.5",
    "abc",
    "null",
    0,
    1,
    18,
    2.5,
    True,
    False,
    [],
    ["pro"],
    [18],
    {"a": 1},
]
TEXTS = ["plan", "email", "joined", "org.id", "targetingKey"]
NUMBERS = ["age", "score", "org.seats"]


class Generator(Random):
    """`odd` is the share of attributes, and of operands, that have the wrong type."""

    def __init__(self, seed, odd=0.15, letters="ab01-"):
        super().__init__(seed)
        self.odd, self.letters = odd, letters

    def one(self, *makers):
        return self.choice(makers)()

    def several(self, make, most=3, least=1):
        return [make() for _ in range(self.randint(least, most))]

    def user(self):
        length = self.choice([0, 3, 8, 8, 8, 23, 24, 36, 255, 256])
        user = {"targetingKey": "".join(self.choices(self.letters, k=length))}
        for name, values in USUAL.items():
            user[name] = self.choice(ODD if self.random() < self.odd else values)
        user = {name: value for name, value in user.items() if self.random() > 0.12}
        return json.loads(json.dumps(user))

    def sample_of(self, name):
        if self.random() < self.odd:
            return self.choice([v for v in ODD if v is not None and not isinstance(v, list | dict)])
        others = {"org.id": ["o1", "o2"], "org.seats": [5, 18], "targetingKey": ["a", "b0"]}
        return self.choice((USUAL | others)[name])

    def var(self, names):
        name = self.choice(names)
        return {"var": [name, self.sample_of(name)] if self.random() < 0.1 else name}

    def number(self):
        name = {"var": self.choice(NUMBERS)}
        total = {"+": [{"var": "accumulator"}, {"var": "current"}]}
        return self.one(
            *[lambda: self.var(NUMBERS)] * 4,
            lambda: {self.choice(["+", "-", "*", "/", "%"]): [name, self.choice([2, 3, 1.5])]},
            lambda: {self.choice(["min", "max"]): [name, 10]},
            lambda: {"-": [name]},
            lambda: {"reduce": [{"var": "cart"}, total, 0]},
        )

    def text(self):
        cut = self.choice([[1], [-3], [0, 2], [1, -1]])
        return self.one(
            *[lambda: self.var(TEXTS)] * 4,
            lambda: {"cat": [self.var(TEXTS), "-", self.var(TEXTS + NUMBERS)]},
            lambda: {"substr": [self.var(TEXTS), *cut]},
        )

    def comparison(self):
        name = self.choice([*TEXTS, *NUMBERS, "beta"])
        sign = self.choice(["==", "!=", "===", "!==", "<", "<=", ">", ">="])
        order, item = self.choice(["<", "<=", ">", ">="]), {"var": ""}
        doubled = {"map": [{"var": "cart"}, {"*": [item, 2]}]}
        return self.one(
            lambda: {sign: [{"var": name}, self.sample_of(name)]},
            lambda: {sign: [self.sample_of(name), {"var": name}]},
            lambda: {sign: [self.number(), self.choice([0, 1, 9, 18, 17.25])]},
            lambda: {sign: [self.text(), self.choice(["pro", "ro", "nu", "o1-18"])]},
            lambda: {self.choice(["<", "<="]): [1, self.number(), 18]},
            lambda: {"in": [{"var": name}, self.several(lambda: self.sample_of(name))]},
            lambda: {"in": [self.choice(["admin", "pro", "@"]), self.var(["plan", "email"])]},
            lambda: {"in": ["admin", {"merge": [{"var": "roles"}, ["guest"]]}]},
            lambda: {"in": [{"var": "plan"}, "pro, team, null"]},
            lambda: {self.choice(["!", "!!"]): [{"var": self.choice([name, "roles", "cart.1"])}]},
            lambda: {self.choice(["all", "some", "none"]): [{"var": "cart"}, {order: [item, 3]}]},
            lambda: {"in": [10, doubled]},
            lambda: {"filter": [{"var": "roles"}, {"==": [item, "admin"]}]},
            lambda: {"missing": self.sample(TEXTS[:-1], 2)},
            lambda: {"missing_some": [2, self.sample(TEXTS[:-1], 3)]},
        )

    def condition(self, comparison, depth=2):
        if not depth or self.random() < 0.5:
            return comparison()
        parts = self.several(lambda: self.condition(comparison, depth - 1))
        return self.choice([{"and": parts}, {"or": parts}, {"!": parts[:1]}])


class FlagdGenerator(Generator):
    def flagd_comparison(self):
        sign = self.choice(["=", "!=", "<", "<=", ">", ">=", "^", "~"])
        affix = self.choice(["starts_with", "ends_with"])
        return self.one(
            *[self.comparison] * 4,
            lambda: {"sem_ver": [{"var": "app"}, sign, self.choice(USUAL["app"])]},
            lambda: {affix: [self.text(), self.choice(["a", "p", ".com", "o", "ll"])]},
        )

    def split(self):
        key = {"var": "$flagd.flagKey"}
        by = self.choice(
            [
                [],
                [],
                [self.var(TEXTS + NUMBERS)],
                [{"cat": [key, self.var([*TEXTS, "age", "beta"])]}],
            ]
        )
        arms = [[self.choice(ARMS), self.randint(1, 60)], [self.choice(ARMS)]]
        arms += self.one(
            *[list] * 3,
            lambda: [[self.choice([*ARMS, None, True]), self.choice([0, 5, 50, 10**6])]],
            lambda: [["c", {"if": [{"var": "beta"}, 80, -5]}]],
            lambda: [[{"if": [self.flagd_comparison(), "a", self.outcome(0)]}, 40]],
            lambda: [[{"fractional": [{"cat": [key, "-salt"]}, ["a", 1], ["b", 1]]}, 40]],
        )
        return {"fractional": [*by, *self.sample(arms, len(arms))]}

    def outcome(self, depth=3):
        def condition():
            shared = self.random() < 0.1
            return {"$ref": "shared"} if shared else self.condition(self.flagd_comparison)

        def choice():
            cases = self.several(lambda: [condition(), self.outcome(depth - 1)], 2)
            ending = self.several(lambda: self.outcome(depth - 1), 1, 0)
            return {"if": [part for case in cases for part in case] + ending}

        if depth <= 0 or (depth < 3 and self.random() < 0.5):
            return self.choice([*ARMS, None])
        return self.one(
            *[choice] * 5,
            *[self.split] * 2,
            lambda: {"and": [{"!!": [condition()]}, self.split()]},
            lambda: {"!!": [condition()]},
        )

    def flag(self):
        return {
            "state": "DISABLED" if self.random() < 0.03 else "ENABLED",
            "variants": VARIANTS,
            "defaultVariant": self.choice([*ARMS, None]),
            "targeting": {} if self.random() < 0.03 else self.outcome(),
        }

    def definition(self, count):
        flags = {f"flag-{number}": self.flag() for number in range(count)}
        return {"flags": flags, "$evaluators": {"shared": self.condition(self.flagd_comparison)}}


class GoffGenerator(Generator):
    def date(self):
        zone = self.choice(["Z", "+02:00", ".5Z"])
        return f"2030-01-{self.randint(10, 14)}T{self.choice(['00', '09'])}:00:00{zone}"

    def user(self):
        user = super().user() | {"gofeatureflag": {"currentDateTime": self.date()}}
        return user | self.choice([{}, {}, {"anonymous": True}, {"anonymous": 1}, {"key": "a"}])

    def clause(self):
        name = self.choice([*TEXTS, *NUMBERS, "beta", "app", "key", "anonymous"])
        like = {"key": "targetingKey", "anonymous": "beta"}.get(name, name)
        value = self.sample_of(like)
        signs = ["eq", "ne", "==", "!=", "EQ"]
        if self.random() < 0.15:
            return self.choice([f"{name} pr", f"{name} {self.choice(signs)} null"])
        if type(value) is not bool:
            signs += ["gt", "lt", "ge", "le", ">", "<", ">=", "LE"]
            if self.random() < 0.25:
                items = [value, *self.several(lambda: self.sample_of(like))]
                items = [i for i in items if type(i) is type(value) and i != -3] or [1]
                return f"{name} in {json.dumps(items)}"
        if name == "app":
            version = self.choice(["1.2.3", "1.9.0", "1.2.3-rc.2", "1.2.3+8"])
            return f"app {self.choice(signs)} {version}"
        if type(value) is str:
            signs += ["co", "sw", "ew"] * 2
            value = self.choice([value, value.upper(), value[:2], value[-2:]])
        return f"{name} {self.choice(signs)} {json.dumps(value)}"

    def words(self, depth=2):
        def term():
            if depth and self.random() < 0.25:
                return f"{self.choice(['', 'not ', 'NOT'])}({self.words(depth - 1)})"
            return self.clause()

        rest = self.several(lambda: self.choice([" and ", " or ", " \n  or "]) + term(), 2, 0)
        return term() + "".join(rest)

    def go_comparison(self):
        contains = self.choice(["contains_all", "contains_any", "contains_none"])
        return self.one(
            *[self.comparison] * 10,
            lambda: {contains: [{"var": "roles"}, self.sample(["dev", "admin", "x"], 2)]},
            lambda: {">": [{"abs": {"var": "age"}}, 2]},
            lambda: {"in": [{"var": "age"}, [[1, 17], 65]]},
            lambda: {"some": [{"var": "cart"}, {"==": [{"var": ""}, {"var": "age"}]}]},
            lambda: {"==": [{"var": "key"}, {"var": "targetingKey"}]},
        )

    def serving(self):
        def shares():
            weights = self.choice([[50, 50], [100, 0], [10, 20, 30], [0.5, 99.5], [12.25, 7, 100]])
            return {"percentage": dict(zip(self.sample(ARMS, 3), weights, strict=False))}

        def ramp():
            initial = {"variation": "a", "date": "2030-01-11T00:00:00Z"}
            end = {
                "variation": "b",
                "date": self.choice(["2030-01-13T09:00:00Z", "2031-01-01T00:00:00Z"]),
            }
            initial |= self.choice([{}, {"percentage": 20}])
            end |= self.choice([{}, {"percentage": 0}, {"percentage": 70.5}, {"percentage": 120}])
            return {"progressiveRollout": {"initial": initial, "end": end}}

        return self.one(*[lambda: {"variation": self.choice(ARMS)}] * 3, shares, shares, ramp)

    def rule(self, name):
        query = self.one(self.words, lambda: json.dumps(self.condition(self.go_comparison)))
        named = {"name": name} if self.random() < 0.7 else {}
        return named | {"query": query, "disable": self.random() < 0.1} | self.serving()

    def step(self):
        changes = [
            {"targeting": [self.rule(self.choice(["r0", "r1", "new"]))]},
            {"defaultRule": self.serving()},
            {"defaultRule": {"percentage": {"a": -1, "b": 30, "c": 10}}},
            {"variations": {"a": "a new value"}},
            {"disable": self.random() < 0.5},
            {"experimentation": {"end": self.date()}},
        ]
        return {"date": self.date()} | self.choice(changes) | self.choice(changes)

    def flag(self):
        rules = [self.rule(f"r{number}") for number in range(self.choice([0, 1, 1, 2, 3]))]
        flag = {"variations": VARIANTS, "targeting": rules, "defaultRule": self.serving()}
        for share, extra in [
            (0.03, {"disable": True}),
            (0.15, {"bucketingKey": self.choice(TEXTS)}),
            (0.1, {"experimentation": {self.choice(["start", "end"]): self.date()}}),
            (0.25, {"scheduledRollout": self.several(self.step)}),
        ]:
            flag |= extra if self.random() < share else {}
        return flag
