"""What a webhook is sent when an alert fires or resolves. No I/O."""

import html

import msgspec

from splitvane.analysis.degradation.alerts import Alert

_SLACK_CHARS = 2500


def _page(alert: Alert, dashboard: str) -> str:
    return f"{dashboard}/experiments/{alert.experiment}" if alert.experiment else f"{dashboard}/health"


def _examples(alert: Alert, dashboard: str) -> list[str]:
    return [f"{dashboard}/answers/{exchange_id}" for exchange_id in alert.examples]


def as_json(alert: Alert, dashboard: str) -> str:
    content = {
        "status": "resolved" if alert.resolved_at else "firing",
        **msgspec.structs.asdict(alert),
        "url": _page(alert, dashboard),
        "example_urls": _examples(alert, dashboard),
    }
    return msgspec.json.encode(content).decode()


def for_slack(alert: Alert, dashboard: str) -> str:
    status = "Firing" if not alert.resolved_at else f"Resolved ({alert.resolution})" if alert.resolution else "Resolved"
    title = f"{status}: {alert.name.replace('_', ' ')}"
    summary = alert.summary[:_SLACK_CHARS]
    links = [f"<{_page(alert, dashboard)}|Dashboard>"]
    if not alert.resolved_at:
        links += [f"<{url}|Bad answer {number}>" for number, url in enumerate(_examples(alert, dashboard), 1)]
    content = {
        # Slack takes &, < and > as markup here, such as a mention of a whole channel, and nothing as markup below.
        "text": html.escape(f"{title}. {summary}", quote=False),
        "blocks": [
            {"type": "header", "text": {"type": "plain_text", "text": title}},
            {"type": "section", "text": {"type": "plain_text", "text": summary, "emoji": False}},
            {"type": "context", "elements": [{"type": "mrkdwn", "text": " · ".join(links)}]},
        ],
    }
    return msgspec.json.encode(content).decode()
