"""Reads a profile with protoc and pprof's own schema."""
import gzip
import re
import subprocess

SCHEMA = "/usr/share/gocode/src/github.com/google/pprof/proto"


def as_text(packed):
    protoc = ["protoc", "-I", SCHEMA, "--decode=perftools.profiles.Profile", "profile.proto"]
    text = subprocess.check_output(protoc, input=gzip.decompress(packed)).decode()
    assert not re.search(r"^ *\d+[: ]", text, re.M), "a field that the schema does not know"
    return text


def decode(packed):
    """The strings, and each sample as (functions, values, labels)."""
    text = as_text(packed)

    def messages(name):
        return re.findall(rf"^{name} {{\n(.*?)^}}", text, re.M | re.S)

    def numbers(field, message):
        return [int(number) for number in re.findall(rf"\b{field}: (\d+)", message)]

    strings = re.findall(r'^string_table: "(.*)"$', text, re.M)
    functions = {numbers("id", m)[0]: strings[numbers("name", m)[0]] for m in messages("function")}
    locations = {numbers("id", m)[0]: functions[numbers("function_id", m)[0]]
                 for m in messages("location")}

    def labels(message):
        pairs = zip(numbers("key", message), numbers("str", message))
        return {strings[key]: strings[value] for key, value in pairs}

    return strings, [([locations[at] for at in numbers("location_id", m)], numbers("value", m),
                      labels(m)) for m in messages("sample")]
