"""The Python drivers' operations for runs."""

import inspect
import pickle

import fencepost


async def done(value):
    return await value if inspect.isawaitable(value) else value


def input_of(spelled, attempt):
    match spelled:
        case {"pass_on": held}:
            # As if it had been to another process and back.
            return pickle.loads(pickle.dumps(attempt.input(held))).named(spelled["name"])
        case {"tool": tool}:
            return fencepost.Input.from_tool(spelled["name"], tool, spelled["content"])
        case {"task": task}:
            giver = attempt and attempt.input_from(**spelled)
            return giver or fencepost.Client().task(task).as_input(spelled["name"])
    return spelled


def terms_of(spelled, attempt=None):
    options = dict(spelled)
    if "inputs" in options:
        options["inputs"] = [input_of(each, attempt) for each in options["inputs"]]
    if "vote" in options:
        options["vote"] = fencepost.Vote(**options["vote"])
    return options


def child_of(spelled, attempt=None):
    options = terms_of(spelled, attempt)
    if "join" in options:
        return fencepost.Child.join(options.pop("join"), **options)
    return (fencepost.Child.shared if options.pop("shared", False) else fencepost.Child)(**options)


async def use(spawning, then, need):
    children = await done(spawning)
    if not then:
        return children.ids
    value = await done(getattr(children, then)(*[] if need is None else [need]))
    if then == "next":
        return {"question" if isinstance(value, fencepost.Question) else "children": value}
    return value


class Runs:
    def inbox(self):
        return self.collect(self.client.inbox())

    def questions(self):
        return self.collect(self.client.questions())

    def question(self, id):
        return self.client.question(id).status()

    def answer_question(self, id, answer, by):
        return self.client.question(id).answer(answer, by)

    def run(self, id):
        return self.client.task(id).run()

    def handoffs(self, id):
        return self.client.task(id).handoffs()

    # The rest act on an attempt.

    def spawn(self, given, name, children, then=None, need=None):
        return use(given.spawn(name, [child_of(each, given) for each in children]), then, need)

    def reject_child(self, given, child, reason, then=None, need=None):
        return use(given.reject_child(child, reason), then, need)

    def call(self, given, name, child):
        return given.call(name, child_of(child, given))

    def sleep(self, given, **args):
        return given.sleep(**args)

    async def ask(self, given, then=None, **args):
        pending = await done(given.ask(**args))
        return await done(pending.answer()) if then else pending.id

    def approve(self, given, **args):
        return given.approve(**args)

    def answer(self, given, **args):
        return given.answer(**args)

    def pass_up(self, given, question):
        return given.pass_up(question)

    def charge(self, given, **args):
        return given.charge(**args)

    def refund(self, given, **args):
        return given.refund(**args)

    def advance(self, given, progress):
        return given.advance(progress)

    def hand_off(self, given, to, reason, phase=None, pages=None):
        checkpoint = phase and fencepost.Checkpoint(phase, {"pages": pages})
        return given.hand_off(child_of(to, given), reason, checkpoint)
