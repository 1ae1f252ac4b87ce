"""Random sessions, whose dead ends are known by construction.

Live cells bind, share and change a few lists through one trick or another. A dead end only looks
at them, or works on names of its own.
"""

import random

from tests.export.sessions import dead

_START = """\
import json, os, random
random.seed(0)
a, b, c, K = [1], [2], [3], 1
stream = iter(range(1000))
def scaled(xs):
    return [x * K for x in xs]
def push(xs, x):
    xs.append(x)
def grow():
    global K
    K += 1
class Box:
    extra = 0
    def __init__(self, xs):
        self.xs = xs
    def put(self, x):
        self.xs.append(x + self.extra)
        return len(self.xs)
box = Box(c)
with open("state.json", "w") as f:
    json.dump([0], f)"""
_LIVE = (
    "{x} = {y}",
    "{x} = {y} + [{n}]",
    "{x}.append({n})",
    "{x} += [{n}]",
    "{x}[0] = {n}",
    "{x} = scaled({y})",
    "K = {n}",
    "grow()",
    "push({x}, {n})",
    "{x}.append(next(stream))",
    "next(stream)",
    "random.seed({n})",
    "{x}.append(random.randrange(1000))",
    "random.random()",
    "box = Box({x})",
    "box.put({n})",
    "Box.extra = {n}",
    "for each in ({x}, {y}):\n    each.reverse()",
    "if len({y}) % 2:\n    {x} = [{n}]",
    "exec('{x} = {y}[::-1]')",
    "del {x}\n{x} = [{n}]",
    "{x}.append({n})\n1 / 0\n{x}.clear()",
    "os.environ['STEP'] = '{n}'",
    "{x}.append(int(os.environ.get('STEP', 0)))",
    "with open('state.json', 'w') as f:\n    json.dump({x}, f)",
    "with open('state.json') as f:\n    {x} = json.load(f)",
)
_DEAD = (
    "print({x})",
    "len({x})",
    "t{n} = scaled({x})",
    "t{n} = sorted({x})\nt{n}.append(0)",
    "{x}[10_000]",
    "def try{n}():\n    {x}.clear()",
    "print(os.path.getsize('state.json'))",
    "print([x for x in {x} if x > K])",
)


def session(seed, length=14):
    """The cells of one session. The last prints some of the state."""
    chance, cells = random.Random(seed), [_START]
    for _ in range(length):
        values = dict(zip("xy", chance.sample("abc", 2), strict=True), n=chance.randrange(2, 99))
        is_dead = chance.random() < 0.4
        code = chance.choice(_DEAD if is_dead else _LIVE).format(**values)
        cells.append(dead(code) if is_dead else code)
    return [*cells, f"print({', '.join(chance.sample('abc', 2))})"]
