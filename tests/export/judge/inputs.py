"""The files that generated sessions read, and the ways in which next month's files differ."""

import csv
import io

REGIONS = ("East", "North", "South", "West")


def tables(chance):
    """Tidy tables, as lists of rows with a header, on which every planted check passes."""
    orders = [["id", "region", "product", "qty", "price", "status"]]
    for number in range(24):
        product = chance.choice(("desk", "lamp", "chair"))
        status = "refunded" if number % 7 == 3 else "paid"
        qty, price = chance.randint(1, 9), chance.randint(500, 9000) / 100
        orders.append([101 + number, REGIONS[number % 4], product, qty, price, status])
    targets = [["region", "target"], *([name, chance.randint(700, 1900)] for name in REGIONS)]
    return {"orders.csv": orders, "targets.csv": targets}


def as_files(tables):
    files = {}
    for name, rows in tables.items():
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(rows)
        files[name] = text.getvalue()
    return files


def _edit_values(rows, chance):
    for row in chance.sample(rows[1:], 3):
        column = chance.randrange(len(row))
        value = row[column]
        if isinstance(value, str):
            row[column] = chance.choice((chance.choice(rows[1:])[column], value.upper() + " "))
        else:
            row[column] = chance.choice((value + 1, value * 2, value * 100, -value))


def _add_duplicates(rows, chance):
    rows += [list(row) for row in chance.sample(rows[1:], chance.choice((1, 3, len(rows) - 1)))]


def _blank_cells(rows, chance):
    for row in chance.sample(rows[1:], 2):
        row[chance.randrange(len(row))] = ""


def _rename_column(rows, chance):
    rows[0][chance.randrange(len(rows[0]))] += "_new"


# A renamed column nearly always stops both runs, which shows less than an answer does.
_CHANGES = (_edit_values, _add_duplicates, _blank_cells, _edit_values, _rename_column, _blank_cells)


def changed(tables, number, chance):
    """The name of the `number`th change, and the files after it."""
    copies = {name: [list(row) for row in rows] for name, rows in tables.items()}
    name = "targets.csv" if chance.random() < 0.1 else "orders.csv"
    change = _CHANGES[number % len(_CHANGES)]
    change(copies[name], chance)
    return f"{change.__name__.strip('_')} in {name}", as_files(copies)
