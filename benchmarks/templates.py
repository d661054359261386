"""What a template adds to a 100 KB request, beside an arm that only appends: `python -m benchmarks.templates`."""

import json
import timeit
from functools import partial

from benchmarks.peers.workloads import prose
from splitvane.config.templates import TemplateConfig
from splitvane.plan import Change
from splitvane.protocols.chat import CHAT
from splitvane.protocols.request import Request

OLD = "You help {name}, on the {plan} plan.\nDocuments:\n{docs}\nNotes from earlier:\n{notes}\nBe kind."
NEW = "<notes>{notes}</notes>\n<docs>{docs}</docs>\nBe brief with {name} ({plan})."
CALLS = 300


def serve(body, change):
    request = Request(CHAT, body)
    assert not (change.template and request.misfit(change.template))
    return request.apply([change])


def main():
    changes = (Change(append="Be brief."), Change(template=TemplateConfig(old=OLD, new=NEW).template))
    for prompt_bytes, history_bytes in ((4_000, 96_000), (100_000, 100), (1_000_000, 100)):
        prompt = OLD.format(name="Ada", plan="team", docs=prose(1, prompt_bytes), notes="None.")
        messages = [{"role": "system", "content": prompt}, {"role": "user", "content": prose(2, history_bytes)}]
        body = json.dumps({"model": "m", "messages": messages}).encode()
        plain, filled = (min(timeit.repeat(partial(serve, body, each), number=CALLS)) / CALLS for each in changes)
        print(f"a prompt of {prompt_bytes:>9,} bytes in {len(body):>9,}: {(filled - plain) * 1e6:+.0f} µs")


if __name__ == "__main__":
    main()
