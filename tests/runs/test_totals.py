"""The totals by which a person approves a plan."""

import pytest

from forkpoint.runs.totals import leaves, totals_of


def column(name, *values):
    return [{name: value} for value in values]


def paid(*pairs, unit="currency"):
    return [{"amount": amount} | ({unit: currency} if currency else {}) for amount, currency in pairs]


@pytest.mark.parametrize(
    ("calls", "totals"),
    [
        (column("amount", 0.1, 0.2), {"amount": "0.3"}),
        (column("amount", "19.99", 5, "-0.01", "3"), {"amount": "27.98"}),
        (column("amount", "12", "40"), {"amount": "52"}),
        (column("amount", 2**64, 1), {"amount": "18446744073709551617"}),
        (column("amount", 10**1200, 1), {"amount": str(10**1200 + 1)}),
        (column("amount", 1e21, 1e-7), {"amount": "1000000000000000000000.0000001"}),
        (column("AMOUNT_PAID", 1, 2), {"AMOUNT_PAID": "3"}),
        (column("fee_per_order", 1, 2), {"fee_per_order": "3"}),
        (column("price_per_unit", 1, 2), {"price_per_unit": "3"}),
        (column("amount", 5, None, 7), {"amount (2 of 3 calls)": "12"}),
        (paid((10, "EUR"), (5, "EUR")), {"amount": "15"}),
        (paid((10, "EUR"), (9000, "JPY"), (5, "EUR")), {"amount (EUR)": "15", "amount (JPY)": "9000"}),
        (paid((10, "EUR"), (5, None)), {"amount (EUR)": "10", "amount (no currency)": "5"}),
        (paid((10, 978), (5, 392), unit="currencyCode"), {"amount (978)": "10", "amount (392)": "5"}),
        (paid((1, "kg"), (5, "g) 0"), unit="unit"), {"amount (kg)": "1", 'amount ("g) 0")': "5"}),
        ([{"a": {"b": 1}, "a.b": 2}], {"a.b": "1", '"a.b"': "2"}),
        (column("x\n\u202e", 1), {'"x\\n\\u202e"': "1"}),
    ],
    ids=lambda each: str(each)[:50],
)
def test_a_total_is_exact_and_says_what_it_is_of(calls, totals):
    assert totals_of([*map(leaves, calls)]) == totals


@pytest.mark.parametrize("odd", ["1e9", "1,200.00", "$5", "", True, [5], float("nan"), float("inf")])
def test_an_amount_that_is_no_number_leaves_no_total(odd):
    assert totals_of(column("amount", 10, odd)) == {}


@pytest.mark.parametrize("name", ["id", "orderID", "price_id", "order", "account_number", "taxCode", "year"])
def test_labels_are_not_added_up(name):
    assert totals_of([{name: 7, "postcode": "10115"}, {name: 8, "postcode": "20095"}]) == {}
