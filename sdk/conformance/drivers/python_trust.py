"""The Python drivers' operations for checks, votes and the record."""

from python_runs import child_of, done, terms_of


class Trust:
    def result_checked(self, call, **args):
        check = self.as_users(lambda result: self.block(call, {"result": result}))
        return self.client.result_checked(check=check, **terms_of(args))

    async def all_checked(self, call, given, name, children):
        def check(index, result):
            return self.block(call, {"index": index, "result": result})

        spawned = await done(given.spawn(name, [child_of(each, given) for each in children]))
        return await done(spawned.all_checked(self.as_users(check)))

    def wait_for_proposal(self, id):
        return self.client.task(id).wait_for_proposal()

    def accept_proposal(self, id, fence):
        return self.client.task(id).accept(fence)

    def reject_proposal(self, id, fence, reason):
        return self.client.task(id).reject(fence, reason)

    def votes(self, id):
        return self.client.task(id).votes()

    def log(self, id):
        return self.client.task(id).log()

    def export_log(self, id):
        return self.client.task(id).export_log()

    def trace(self, id):
        return self.client.task(id).trace()

    def retract(self, id, reason):
        return self.client.task(id).retract(reason)

    def trust(self):
        return self.client.trust()

    def agents(self):
        return self.client.agents()

    def policies(self):
        return self.client.policies()

    def set_aside(self, **options):
        return self.client.set_aside(**options)
