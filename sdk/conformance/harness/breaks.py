"""Finds the changes to an OpenAPI document that could break a program written against it."""

PROSE = {"description", "summary", "examples", "example", "title", "deprecated", "tags"}
UPPER_BOUNDS = {"maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties"}
LOWER_BOUNDS = {"minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties"}
CHOICES = ("oneOf", "anyOf")


def breaks(old, new):
    """One line for each. A request may come to accept more, and a reply to hold more fields."""
    return list(Comparison(old, new).documents())


class Comparison:
    def __init__(self, old, new):
        self.old, self.new, self.under_way = old, new, set()

    def documents(self):
        for name in self.old["components"]["schemas"].keys() - self.new["components"]["schemas"]:
            yield f"the schema {name} is gone"
        schemes = [it["components"].get("securitySchemes", {}) for it in (self.old, self.new)]
        yield from self.schemas("the security", *({"properties": it} for it in schemes), False)
        if self.old.get("security") != self.new.get("security"):
            yield "the security has changed"
        for path, methods in self.old["paths"].items():
            for method, old in methods.items():
                where = f"{method.upper()} {path}"
                new = self.new["paths"].get(path, {}).get(method)
                yield from self.operations(where, old, new) if new else [f"{where} is gone"]

    def operations(self, where, old, new):
        for member in "operationId", "security":
            if old.get(member) != new.get(member):
                yield f"{where}: its {member} has changed"
        yield from self.schemas(f"{where} takes", *map(request_of, (old, new)), is_request=True)
        for status, reply in old["responses"].items():
            if status not in new["responses"]:
                yield f"{where}: the status {status} is gone"
                continue
            pair = follow(self.old, reply), follow(self.new, new["responses"][status])
            yield from self.schemas(f"{where} gives {status}", *map(reply_of, pair), False)

    def schemas(self, where, old, new, is_request):
        if "$ref" not in old and "$ref" not in new:
            yield from self.members(where, old, new, is_request)
        elif (key := (id(follow(self.old, old)), id(follow(self.new, new)))) not in self.under_way:
            self.under_way.add(key)
            found = list(
                self.schemas(where, follow(self.old, old), follow(self.new, new), is_request)
            )
            self.under_way.remove(key)
            yield from found

    def members(self, where, old, new, is_request):
        # What one side may send, the other must be ready for.
        sent, expected = (old, new) if is_request else (new, old)
        for word in sorted((old.keys() | new.keys()) - PROSE):
            before, after = old.get(word), new.get(word)
            if word == "properties":
                for name, schema in (before or {}).items():
                    if name in (after or {}):
                        yield from self.schemas(f"{where} {name}", schema, after[name], is_request)
                    else:
                        yield f"{where} {name} no more"
            elif word == "required":
                for name in sorted(set(expected.get(word, [])) - set(sent.get(word, []))):
                    when = "now" if is_request else "no longer"
                    yield f"{where} {name}, which is {when} required"
            elif word in CHOICES and before and after:
                for choice in sent[word]:
                    pairs = [(choice, it) if is_request else (it, choice) for it in expected[word]]
                    found = [list(self.schemas(where, *pair, is_request)) for pair in pairs]
                    yield from min(found, key=len)
            elif word == "allOf" and before and after and len(before) == len(after):
                for pair in zip(before, after, strict=True):
                    yield from self.schemas(where, *pair, is_request)
            elif isinstance(before, dict) and isinstance(after, dict):
                yield from self.schemas(f"{where} {word}", before, after, is_request)
            elif not fits(word, sent.get(word), expected.get(word), is_request):
                yield f"{where}: {word} was {before}, and is {after}"


def fits(word, sent, expected, is_request):
    if sent == expected or (expected is None and word != "default"):
        return True
    if sent is None:
        return False
    if word == "enum" and not is_request:
        # Programs are told to expect new states, causes and codes.
        return set(expected) <= set(sent)
    if word in ("type", "enum"):
        return as_set(sent) <= as_set(expected)
    return (word in UPPER_BOUNDS and sent <= expected) or (
        word in LOWER_BOUNDS and sent >= expected
    )


def as_set(value):
    return set(value) if isinstance(value, list) else {value}


def follow(document, node):
    if "$ref" not in node:
        return node
    for step in node["$ref"].split("/")[1:]:
        document = document[step]
    return document


def request_of(operation):
    """Its parameters and its body, as the properties of one object."""
    parts = {f"{it['in']} {it['name']}": it for it in operation.get("parameters", [])}
    body = operation.get("requestBody", {})
    parts |= {kind: body | content for kind, content in body.get("content", {}).items()}
    return {
        "properties": {name: part.get("schema", {}) for name, part in parts.items()},
        "required": [name for name, part in parts.items() if part.get("required")],
    }


def reply_of(reply):
    parts = reply.get("content", {}) | reply.get("headers", {})
    return {"properties": {name: part.get("schema", {}) for name, part in parts.items()}}
