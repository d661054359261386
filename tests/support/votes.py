"""Stored votes and a conversation, for the dashboard to show."""

from splitvane.transcript import Message, ToolCall, Transcript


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
