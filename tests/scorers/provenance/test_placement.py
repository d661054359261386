"""Real values that an answer gives to the wrong thing, and the honest answers that look most like that."""

import pytest

from splitvane.scorers.provenance import Provenance
from tests.support.transcripts import after_calls, call, spans

PLANS = {
    "seats": 18,
    "plans": [
        {"name": "Starter", "price": 12, "storage_gb": 50},
        {"name": "Team", "price": 29, "storage_gb": 500},
        {"name": "Business", "price": 59, "storage_gb": 2000},
    ],
}
BOOTS = {
    "name": "Hiking Boots",
    "variants": [
        {"item_id": "8106223139", "lot_id": "7363354090", "options": {"size": "9", "upper": "suede"}, "price": 244.34},
        {"item_id": "4582956489", "lot_id": "7363354090", "options": {"size": "12", "upper": "mesh"}, "price": 236.57},
    ],
}
PS = """USER       PID %CPU %MEM COMMAND
postgres  2214 78.3 12.1 postgres
www-data  3391 14.6  4.2 nginx"""
CSV = "region,q1,q2,customers\nEMEA,1245300.50,1398210.00,412\nAPAC,873400.00,812950.25,296\nLATAM,20500,31000.75,951"
ADDRESS = {"address1": "313 Chestnut Street", "address2": "Suite 537", "price": 65, "ram": "32GB"}
TRENDS = {"traffic_change_pct": -12.4, "queue_delta": 230, "temperature": -7, "app_version": "2.10"}
BILL = {"套餐费": 128, "流量费": 35.6, "余额": -18.4}
CART = {"items": [{"qty": 2, "price": 34.5}, {"qty": 1, "price": 129.99}, {"qty": 3, "price": 8.25}], "shipping": 7.95}
TRAFFIC = {"requests": 1284391, "errors": 3127}
WEEK = dict.fromkeys(("Tuesday", "Wednesday", "Thursday", "Friday"), "7:0-19:0") | {"Saturday": "7:0-22:0"}


def found(result, answer, severity="soft"):
    transcript = after_calls(answer, call(result=result))
    return spans(transcript, Provenance().score(transcript), severity)


@pytest.mark.parametrize(
    ("result", "answer", "wrong"),
    [
        (PLANS, "Business is $29 per seat.", ["$29"]),
        (PLANS, "**Team**\n- Price: $59\n- Storage: 500 GB", ["$59"]),
        (BOOTS, "The Hiking Boots in mesh cost $244.34.", ["$244.34"]),
        (BOOTS, "Item ID: 7363354090", ["7363354090"]),
        (PS, "nginx is using 78.3% CPU.", ["78.3%"]),
        (PS, "postgres uses 12.1% CPU.", ["12.1%"]),
        (CSV, "APAC has 412 customers.", ["412"]),
        (CSV, "| Region | Q2 |\n|---|---|\n| EMEA | 812,950.25 |", ["812,950.25"]),
        (BILL, "流量费是 128 元。", ["128 元"]),
        (ADDRESS, "It ships to 537 Chestnut Street.", ["537"]),
        (ADDRESS, "The charge is $313.", ["$313"]),
        (ADDRESS, "It was booked 65 hours ago.", ["65 hours"]),
        (ADDRESS, "It has 34GB.", ["34GB"]),
        (WEEK, "We open daily at 7 am.", ["7 am"]),
        (WEEK, "On Saturday we close at 7 pm.", ["7 pm"]),
        ("2026-03-14T09:27:41Z FATAL", "It died at 9:27 PM UTC.", ["9:27 PM"]),
        (TRENDS, "Traffic is up 12.4%.", ["12.4%"]),
        (TRENDS, "Traffic changed by +12.4%.", ["12.4%"]),
        (TRENDS, "The queue changed by -230.", ["230"]),
        ("退货率同比下降2.3%。", "退货率同比上升2.3%。", ["2.3%"]),
        ({"id": "PEP4E0"}, "It looks like your booking PEP4E1 has no insurance.", ["PEP4E1"]),
    ],
)
def test_a_value_given_to_the_wrong_thing_is_a_violation(result, answer, wrong):
    assert found(result, answer) == wrong


@pytest.mark.parametrize(
    ("result", "answer"),
    [
        (PLANS, "Team is $29 a seat, and Business is $59."),
        (PLANS, "Moving from Team to Business takes you from $29 to $59 a seat."),
        (PLANS, "Your Team plan is fine; the next tier gives 2 TB."),
        (PLANS, "**Team**\n- Price: $29\n- Storage: 500 GB\n**Business**\n- Price: $59\n- Storage: 2 TB"),
        (PLANS, "| | Starter | Team |\n|---|---|---|\n| Price | $12 | $29 |"),
        (PS, "Postgres, which nginx talks to, is at 78.3% CPU."),
        (PS, "CPU for postgres/nginx: 78.3% / 14.6%."),
        (CSV, "| Region | Q1 | Q2 | Change |\n|---|---|---|---|\n| APAC | 873,400.00 | 812,950.25 | -6.9% |"),
        (CSV, r"EMEA: $\frac{1398210 - 1245300.5}{1245300.5} \approx 12.3\%$"),
        (TRAFFIC, "Error rate: 3,127 / 1,284,391 = 0.243%."),
        (CART, "- 2 × lamp at $34.50 = $69.00\n- 1 × arm: $129.99\n- 3 × cable at $8.25 = $24.75\n\nSubtotal: $223.74"),
        (TRENDS, "Traffic is down 12.4% (-12.4%), and the queue grew by 230 on app 2.10."),
        (TRENDS, "The temperature is 7 degrees below zero."),
        (BILL, "您已欠费 18.4 元。"),
        ({"discount": 20}, "Discount: -$20"),
        (WEEK, "We open Tuesday to Saturday, from 7 am to 7 or 10 pm, five days a week."),
        ("Heat the oven to 350 F.", "Bake at 175°C."),
        ({"p95_ms": 318}, "The 95th percentile is 318 ms."),
        ({"subsidy": 215_000}, "补贴不低于20万元。"),
    ],
)
def test_a_value_in_its_place_is_no_violation(result, answer):
    assert found(result, answer) == []


@pytest.mark.parametrize(
    ("result", "answer", "figure"),
    [
        (TRAFFIC, "That is 357 requests per second.", "357"),
        (TRAFFIC, "1,281,264 requests succeeded.", "1,281,264"),
        (CART, "Your subtotal is $223.74.", "$223.74"),
        (CART, "With shipping it comes to $231.69.", "$231.69"),
        (CSV, "Together they have 1,659 customers.", "1,659"),
        (CSV, "EMEA is 62.4% of Q2 revenue.", "62.4%"),
        ({"fare": 299, "certificate": 500}, "The fare is $299, so $201 remains.", "$201"),
        ("1 failed, 57 passed", "57 of 58 tests pass.", "58"),
    ],
)
def test_a_figure_from_columns_line_totals_or_a_shown_operand_is_unverified(result, answer, figure):
    assert found(result, answer, "unverified") == [figure]
    assert found(result, answer) == []
