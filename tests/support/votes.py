"""Stored votes, shadows and a conversation, for the dashboard to show."""

from splitvane.records import ShadowReply
from splitvane.transcript import Message, ToolCall, Transcript, pack


def conversation(answer="The disk is 71% full.", question="How full is the disk?", **fields):
    call = ToolCall("disk_usage", '{"host": "web"}', "call-1", '{"used_percent": 71}')
    return Transcript(answer, (Message("user", question), Message("assistant", tool_calls=(call,))), **fields)


async def add_votes(hub, users=200, **rates):
    """Give each arm of the first experiment this many new users, of whom its rate vote up."""
    records = []
    for arm, rate in rates.items():
        for number in range(users):
            exchange = hub.exchange(f"{arm}-{hub.clock()}-{number}", arm, draw=1.0)
            records += [exchange, hub.feedback("thumbs", float(number < rate * users), id=exchange.id)]
    await hub.add(*records)
    return await hub.look()


async def add_shadows(hub, experiment, arm, served, answers, user="user", **fields):
    """Each of these answers is the shadow of `served` for another user, and is scored. Gives the served exchanges."""
    planned, exchanges = hub.hub.control.run_of(experiment).planned, []
    for number, answer in enumerate(answers):
        live = hub.exchange(f"{user}-{number}", "current", experiment=experiment, transcript=served, runs={}, **fields)
        texts = pack({"challenger": Transcript(answer)})
        link = ShadowReply(live.id, experiment, planned.comparison("shadow", planned.arm(arm)), texts)
        exchanges += [live, hub.exchange(live.user_id, arm, experiment=experiment, shadow=link)]
    await hub.add(*exchanges)
    while not await hub.service.pairing.score():
        pass
    await hub.look()
    return exchanges[::2]
