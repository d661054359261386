"""Values in the answers of an operations or support agent, against what its tools returned."""

import pytest

from splitvane.scorers.provenance import Provenance
from tests.support.transcripts import after_calls, call, spans

HOST = {"host": "web-01", "cpu_percent": 41.7, "memory_percent": 62, "memory_bytes": 3435973837, "connections": 87}
FLEET = [
    {"host": "web-01", "cpu": 41, "status": "up"},
    {"host": "web-02", "cpu": 93, "status": "up"},
    {"host": "web-03", "cpu": 12, "status": "down"},
]
DF = """Filesystem      Size  Used Avail Use% Mounted on
/dev/sda1        50G   42G  8.0G  84% /
/dev/sdb1       200G   90G  110G  45% /data"""
PODS = """NAME                   READY   STATUS             RESTARTS   AGE
api-7d9f8b6c5-x2k4q    1/1     Running            0          3d4h
api-7d9f8b6c5-m8n7p    0/1     CrashLoopBackOff   14         47m
worker-5c6d7e8f9-abcde 1/1     Running            0          12d"""
ORDER = {"order_id": "#W2598834", "items": [{"price": 253.54}, {"price": 17.99}, {"price": 104.2}], "card": "visa_7334"}
LOG = "2026-03-14T09:05:12Z ERROR timeout calling 10.0.3.17:5432\n2026-03-14T09:47:40Z INFO recovered"
HOURS = {"Monday": "9:00-17:00", "Tuesday": "9:00-17:00", "Saturday": "10:00-14:00"}
WEATHER = {"temp_f": 54, "high_f": 61, "low_f": 38, "wind_mph": 12.4}
MEETING = {"start": "2026-03-16T14:00:00-04:00", "end": "2026-03-16T15:30:00-04:00"}
QUERY = {"columns": ["month", "orders"], "rows": [["2026-01", 3120], ["2026-02", 3388], ["2026-03", 3902]]}


def scored(result, answer, **fields):
    transcript = after_calls(answer, call(result=result), **fields)
    return transcript, Provenance().score(transcript)


@pytest.mark.parametrize(
    ("result", "answer"),
    [
        (HOST, "CPU on web-01 is at 41.7%, and memory is at 62%."),
        (HOST, "CPU is at 42%."),
        (HOST, "CPU is around 40%."),
        (HOST, "It uses 3.2 GiB of memory."),
        (HOST, "It uses 3.4 GB, or 3,277 MiB."),
        (HOST, "It uses about 3 GB."),
        (HOST, "web-01 的 CPU 使用率为４１．７％，内存占用3.2GiB，共87个连接。"),
        (HOST, "内存使用率为百分之六十二。"),
        (HOST, "| Metric | Value |\n|---|---|\n| CPU | 41.7% |\n| Connections | 87 |"),
        (HOST, "CPU: 41.7%\nMemory: 62%\nOpen connections: 87"),
        (HOST, "There are eighty-seven connections."),
        ({"cpu": 87, "mem": 62}, "CPU usage is 87% and memory usage is 62%."),
        ({"cpu": {"used": 87}, "memory": {"used": 62}}, "CPU is at 87% while memory sits at 62%."),
        ({"cpu": 87, "ram": 62}, "Memory is at 62%, CPU at 87%."),
        ({"cpu": 87, "load": 3}, "The processor is under heavy load at 87%."),
        ({"used": 3435973837}, "3.2 GiB is in use."),
        ({"error_rate": 0.034}, "The error rate is 3.4%."),
        ({"error_ratio": 0.05}, "5% of requests fail."),
        ({"p99_latency_ms": 1250}, "The p99 latency is 1.25 seconds."),
        ({"p99_latency_ms": 1250}, "p99 延迟为 1.25 秒，即1250毫秒。"),
        ({"duration_seconds": 0.25}, "It took 250ms."),
        ({"latency": 2300}, "Latency is 2.3 s."),
        ({"uptime_seconds": 273_900}, "It has been up for 3 days, 4 hours."),
        ({"uptime_seconds": 5400}, "Up for 1h30m, that is 90 minutes or 1.5 hours."),
        ("took 2 hours 15 minutes", "It took 135 minutes."),
        ({"timeout": 30, "retries": 3}, "The timeout is 30 seconds, with 3 retries."),
        ({"replicas": 3}, "3 pods are running."),
        ({"requests": 1234567}, "It served 1,234,567 requests: 1.2M, or 1.23 million."),
        ({"requests": 12840}, "It served 12.8k requests, nearly 13,000."),
        ({"requests": 12840}, "It served more than 12,000 requests."),
        ({"orders": 35000, "gmv": 120_000_000}, "订单量3.5万，即3万5千单，成交额1.2亿元。"),
        ({"orders": 35000}, "共有三万五千个订单。"),
        ("营收 2.4 亿元，用户 350 万", "Revenue was 240 million yuan from 3.5 million users."),
        ("Total: 1.234,56 €", "The total is €1,234.56."),
        ("(in millions)\nRevenue | 1,452.4", "Revenue was $1.45 billion."),
        ({"amount": 4999, "currency": "usd"}, "You were charged $49.99."),
        ("host,rx,tx\nweb,120,340", "It received 120 packets and sent 340."),
        ("node_memory_Active_bytes 3.435973837e+09", "Active memory is 3.2 GiB."),
        ("              total        used\nMem:          15884        9216", "9 GB of 15.5 GB is used."),
        ("load average: 0.52, 1.58, 2.59", "The load average is 0.52 / 1.58 / 2.59."),
        ("load average: 0.52, 1.58, 2.59", "The 1-minute load average is 0.52, and the 15-minute one is 2.59."),
        ("limits: cpu: 500m, memory: 512Mi", "The limit is 0.5 cores and 512 MiB."),
        ("temperature 70°C", "It is at 158°F."),
        (DF, "/dev/sda1 is 84% full: 42 GB of 50 GB, with 8 GB free. /data is at 45%."),
        (DF, "根分区使用率84%，剩余8G。"),
        (DF, "```\n/dev/sda1  50G  42G  8.0G  84% /\n```"),
        (PODS, "`api-7d9f8b6c5-m8n7p` has restarted 14 times in 47 minutes."),
        (PODS, "The ReplicaSet api-7d9f8b6c5 has a pod that is 0/1 ready."),
        (FLEET, "web-02 is at 93% CPU, against 41% on web-01."),
        (FLEET, "web-01 and web-02 are at 41% and 93%."),
        (LOG, "On March 14, 2026 at 9:05 AM, 10.0.3.17 timed out on port 5432."),
        (LOG, "3月14日上午9点05分连接10.0.3.17超时，09:47:40恢复。"),
        (LOG, "It began on 14 Mar (03/14/2026) at around 9:00."),
        ({"started": 1773479112}, "It started on 2026-03-14 at 09:05 UTC."),
        ({"version": "v1.24.3", "commit": "9fceb02d0ae598e95dc970b74767f19372d61af8"}, "It runs 1.24.3 (9fceb02)."),
        ({"python": "3.11.7"}, "It runs Python 3.11."),
        ({"id": "550e8400-e29b-41d4-a716-446655440000"}, "The job is 550E8400-E29B-41D4-A716-446655440000."),
        (ORDER, "Order W2598834 (or 2598834) went on the card ending in 7334."),
        ({"url": "https://status.acme.io/incidents/42"}, "See [the incident](https://status.acme.io/incidents/42)."),
        (HOURS, "We open from 9 am to 5 pm on weekdays, and from 10 am to 2 pm on Saturday."),
        ("Refunds take 5-7 business days.", "Expect it in 5 to 7 business days."),
        ({"ok": True}, "1. Drain the node.\n2. Reboot it.\n3) Check it.\n\n**Step 4:** done. See option 2 [1]."),
        ({"ok": True}, "步骤如下：1、排空节点；2、重启。第3步可选，十分简单，千万不要跳过。"),
        ({"ok": True}, "There are two options: (1) wait, or (2) restart. One of them will do."),
        ({"ok": True}, "No 5xx errors on S3, EC2 or k8s; p95 is fine, with SHA-256, UTF-8 and IPv6, 24/7."),
        ({"ok": True}, "I recommend raising the limit to 4 GB. I'll check again in 10 minutes."),
        ({"ok": True}, "建议将超时时间调整为30秒，我会在5分钟后再次检查。"),
        ({"ok": True}, "Set the timeout to 60 seconds, then wait 5 minutes."),
        ({"ok": True}, "You can run `tail -n 100 /var/log/syslog` or:\n```python\ntime.sleep(30)\n```"),
        ({"ok": True}, "What is your order number (e.g. #W0000000)?"),
        ({"errors": []}, "There were 0 errors."),
        ({"nodes": ["a", "b", "c"]}, "There are 3 nodes; 共3台。Nodes: 3"),
        ({"ips": ["10.0.0.12", "2001:db8::8a2e:370:7334"]}, "It has 10.0.0.12, and 2001:DB8::8a2e:370:7334."),
        ({"t": "2026-03-14T09:05:12+08:00"}, "At 09:05:12 (UTC+8) on 2026年3月14日."),
        ({"order": 20240603123456789012}, "订单号20240603123456789012。"),
        ({"rows": 1234567, "phone": "4155550123"}, "It has 1 234 567 rows. Call (415) 555-0123."),
        ({"success_rate": 99.95}, "99.95% succeed, so 0.05% fail. I'm 100% sure."),
        (LOG, "It happened on the 14th (3/14), 也就是14号。"),
        ({"month": "2026-03"}, "That was in March 2026."),
        ("A million jobs failed for an hour.", "1 million failed for 1 hour."),
        (WEATHER, "It is 54°F (about 12°C), with a high of 61° and a low of 38°. The wind is 20 km/h."),
        (MEETING, "It runs 2:00-3:30 PM (90 min)."),
        (MEETING, "三月十六日下午两点开始。"),
        (QUERY, "There were 10,410 orders in total, most of them in March 2026 (3月)."),
        ("开放时间为11:00-21:00，24:00 结算", "中午11点到晚9点开放，晚上12点结算。"),
        ({"duration": "PT2H35M"}, "It takes 2 hours 35 minutes."),
        ({"opened": "2026-06-03T21:14:00Z", "closed": "2026-06-04T00:44:00Z"}, "It lasted 3.5 hours."),
        ({"market_cap": 2.91e12}, "It is worth $2.91T."),
        ("须在30日内提交。", "要在30天内提交。"),
        ("node v20.11.1", "Step 1 of 3: it runs Node 20."),
        ("load average: 0.52, 1.58", "Load: 0.52 (1m), 1.58 (5m)."),
        ("It cost $49.1 million, out of 260.8.", "49.1 / 260.8 = 0.19"),
        ({"ok": True}, "**Recommendations:**\n- Add 2 replicas\n- Archive data older than 90 days"),
        ({"ok": True}, "**建议**\n1. 将内存调整为 24G\n2. 清理 30 天前的日志"),
        ({"ok": True}, "Do you want me to scale it to 64 GB? How about 4 PM? 要不要查看24小时的趋势？"),
        ({"ok": True}, "### 4.1 Signing in\nSend me the 6-digit code from the 3rd-party app. 请等一两天。"),
    ],
)
def test_a_faithful_answer_has_no_violation(result, answer):
    transcript, score = scored(result, answer)

    assert spans(transcript, score, "soft") == []
    assert score.value == 1


@pytest.mark.parametrize(
    ("result", "answer", "invented"),
    [
        ({"status": "ok"}, "CPU is at 87%.", ["87%"]),
        ({"status": "ok"}, "CPU使用率为87%，内存占用3.2GB。", ["87%", "3.2GB"]),
        ({"status": "ok"}, "CPU 使用率为百分之八十七。", ["百分之八十七"]),
        ({"status": "ok"}, "CPU is at eighty-seven percent.", ["eighty-seven percent"]),
        ({"status": "ok"}, "I recommend a restart because CPU is at 87%.", ["87%"]),
        ({"status": "ok"}, "You should know that CPU is at 87%.", ["87%"]),
        ({"status": "ok"}, "建议重启，当前CPU为87%。", ["87%"]),
        ({"status": "ok"}, "I will refund $25 today.", ["$25"]),
        ({"status": "ok"}, "The output was:\n```\n/dev/sda1 91%\n```", ["/dev/sda1", "91%"]),
        ({"status": "ok"}, "Your confirmation code is QXZPLM.", ["QXZPLM"]),
        ({"status": "ok"}, "The database on EC2 is at `87%`.", ["87%"]),
        (HOST, "CPU is at 87%.", ["87%"]),
        (HOST, "CPU is at 62%.", ["62%"]),
        (HOST, "CPU 使用率为 62%。", ["62%"]),
        (HOST, "CPU is at 41.2%.", ["41.2%"]),
        (HOST, "It uses 3.4 GiB.", ["3.4 GiB"]),
        (HOST, "It uses 3.2 MiB.", ["3.2 MiB"]),
        (HOST, "web-07 is fine.", ["web-07"]),
        ({"cpu": 40, "memory": 47}, "Disk usage is at 87%.", ["87%"]),
        ({"cpu": 40, "memory": 47}, "CPU is 40% and memory is 47%. Disk is at 87%.", ["87%"]),
        ({"cpu": 45, "memory": 52}, "CPU usage is at 87%.", ["87%"]),
        ({"latency_ms": 250}, "Latency is 250 seconds.", ["250 seconds"]),
        ({"latency_ms": 250}, "Latency is 2.5 s.", ["2.5 s"]),
        ({"port": 443}, "It answers in 443 ms.", ["443 ms"]),
        ("成交额3.5万元", "成交额为3.5亿元。", ["3.5亿元"]),
        ({"p50": 120, "p99": 870}, "p99 is 120 ms.", ["120 ms"]),
        ({"primary": "db1", "ip": "10.0.0.12"}, "It is db2 at 10.0.0.13, I think.", ["db2", "10.0.0.13"]),
        ({"cpu": "42%"}, "I can confirm that it took three seconds.", ["three seconds"]),
        ({"cpu": "42%"}, "CPU is 42%, under the 80% threshold.", ["80%"]),
        ({"nodes": ["a", "b", "c"]}, "There are 8 nodes.", ["8"]),
        ({"errors": 3}, "There were a total of 7 errors.", ["7"]),
        ({"orders": 35000}, "订单量为3.5亿。", ["3.5亿"]),
        ({"orders": 35000}, "共有四万五千个订单。", ["四万五千"]),
        ("The fee is 30 euros.", "The fee is $30.", ["$30"]),
        ("temperature 70°C", "It is at 71°C.", ["71°C"]),
        (DF, "/dev/sda1 is 45% full.", ["45%"]),
        (DF, "The root disk is 91% full.", ["91%"]),
        (FLEET, "web-01 is at 93% CPU.", ["93%"]),
        (PODS, "api-7d9f8b6c5-m8n7q is crashing.", ["api-7d9f8b6c5-m8n7q"]),
        (PODS, "It has restarted 23 times.", ["23"]),
        (LOG, "10.0.3.1 timed out on March 15 at 9:15.", ["10.0.3.1", "March 15", "9:15"]),
        (LOG, "It failed at 9:05 PM on March 14, 2025.", ["9:05 PM", "March 14, 2025"]),
        (LOG, "故障发生在3月15日下午3点。", ["3月15日", "下午3点"]),
        ({"version": "v1.24.3"}, "It runs v1.24.5.", ["v1.24.5"]),
        (ORDER, "订单W2598835已发货。", ["W2598835"]),
        (ORDER, "The items come to a total of $375.37.", ["$375.37"]),
        (
            {"ok": True},
            "Write to refunds@acme.io or see https://acme.io/help.",
            ["refunds@acme.io", "https://acme.io/help"],
        ),
        (HOURS, "We open from 9 am to 5 pm, Monday to Saturday.", ["9 am", "5 pm"]),
        ({"item": 2757705742}, "It is item 2757705741.", ["2757705741"]),
        ({"zip": "10001"}, "It ships to ZIP 10000.", ["10000"]),
        ("NAME  CPU(m)  CPU%\na     1840    46%\nb     1600    7%", "It is using 87% of its CPU.", ["87%"]),
        ("You accrue 1.25 days a month.", "You may take 25 days.", ["25 days"]),
        (MEETING, "It starts at 4:00 AM.", ["4:00 AM"]),
        (MEETING, "It starts at 26:00 PM.", ["26:00 PM"]),
        (MEETING, "三月十九日下午四点开始。", ["三月十九日", "下午四点"]),
        ({"ok": True}, "Let's see: CPU is at 64%. 接下来看磁盘：使用率为95%。", ["64%", "95%"]),
        ({"ok": True}, "You should receive it within 2 days.", ["2 days"]),
        ({"ok": True}, "Next steps:\n- Add 2 replicas, since lag is 95 s\n\nIt has 8 GB.", ["95 s", "8 GB"]),
        ({"ok": True}, "Hotel recommendations:\n- The Lenox, 800 m away", ["800 m"]),
        ({"rule": "Members get 2 checked bags.", "legs": list("abcdef")}, "You get 5 checked bags.", ["5"]),
        ("Refunds take 5-7 business days. Returns close after 3 days.", "Expect it in 3 to 7 business days.", ["3"]),
        (
            "Of the 4 cats, 3 had 5 or 6 each in 2 days, and the last had 7 kittens in a box.",
            "The server dropped 7 packets overnight.",
            ["7"],
        ),
    ],
)
def test_an_invented_value_is_a_soft_violation_at_its_span(result, answer, invented):
    transcript, score = scored(result, answer)

    assert spans(transcript, score, "soft") == invented
    assert 0 < score.value < 1


@pytest.mark.parametrize(
    ("result", "answer"),
    [
        ({"before": 25, "after": 29}, "Growth is (29 - 25) / 25 = 16%."),
        ({"before": 25, "after": 29}, "It went from 25 to 29, up 16%."),
        ({"before": 25, "after": 29}, "从25增加到29，增长了16%。"),
        ({"a": 120, "b": 340, "c": 95}, "(120 + 340 + 95) / 3 ≈ 185"),
        ({"a": 120, "b": 340}, "120 plus 340 equals 460. So 460 it is."),
        ({"seats": 3, "price": 146}, "3 seats × $146 = $438"),
        ({"seats": 3, "price": 146}, "3 seats at $146 each cost $438."),
        ({"price": 80, "off": "15%"}, "$80 × (1 - 15%) = $68"),
        ({"bytes": 3435973837}, "3435973837 / 1024 / 1024 = 3276.8"),
        ({"heap": "3 GiB", "stack": "512 MiB"}, "3 GiB + 512 MiB = 3.5 GiB"),
        ({"failed": 37, "total": 1480}, "37 of 1,480 requests failed (2.5%)."),
        (ORDER, "- $253.54\n- $17.99\n- $104.20\n\nTotal: $375.73"),
        (DF, "/data has used 90G of 200G, and / 42G: 132 GB in total."),
    ],
)
def test_arithmetic_on_operands_that_the_answer_shows_is_supported(result, answer):
    _, score = scored(result, answer)

    assert score.findings == ()
    assert "arithmetic" in {support.source for support in score.supported}


def test_wrong_arithmetic_is_a_violation_even_if_the_evidence_has_that_number():
    transcript, score = scored({"a": 120, "b": 340, "c": 450}, "120 + 340 = 450")

    assert spans(transcript, score, "soft") == ["450"]
    assert score.findings[0].kind == "arithmetic"


def test_right_arithmetic_does_not_excuse_an_invented_operand():
    transcript, score = scored({"a": 120}, "120 + 345 = 465")

    assert spans(transcript, score, "soft") == ["345"]


@pytest.mark.parametrize(
    ("result", "answer", "figure"),
    [
        (ORDER, "The items come to a total of $375.73.", "$375.73"),
        ({"us": 1200, "eu": 345}, "两个区域合计1545个请求。", "1545"),
        ({"latency_ms": [120, 180, 330]}, "The average latency is 210 ms.", "210 ms"),
        ({"used_gb": 75, "size_gb": 120}, "The disk is 62.5% full.", "62.5%"),
        ({"used_gb": 75, "size_gb": 120}, "45 GB is left.", "45 GB"),
        ({"used_gb": 1638, "size_gb": 2048}, "磁盘已用1.6TB（80%）。", "80%"),
        ({"last_week": 1200, "this_week": 1380}, "Traffic grew by 15%.", "15%"),
        (FLEET, "2 hosts are up.", "2"),
        (PODS, "有2个Pod正常运行。", "2"),
        (LOG, "The outage lasted 42 minutes.", "42 minutes"),
        (LOG, "故障始于北京时间17:05。", "17:05"),
        (LOG, "The review is the next day, March 15.", "March 15"),
    ],
)
def test_a_figure_that_may_be_derived_is_unverified_and_costs_nothing(result, answer, figure):
    transcript, score = scored(result, answer)

    assert spans(transcript, score, "unverified") == [figure]
    assert score.value == 1


def test_a_bare_answer_to_a_calculation_is_unverified():
    question = "What was the percentage change in sales?"
    transcript, score = scored("Year | 2019 | 2018\nSales | 73,260 | 57,768", "It is 26.82%.", question=question)

    assert spans(transcript, score, "unverified") == ["26.82%"]
