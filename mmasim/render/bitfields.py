"""Pictures of descriptor words."""

from collections.abc import Collection
from xml.etree.ElementTree import Element

from mmasim.descriptors.decoding import Decoding, Reading, differences
from mmasim.descriptors.meanings import SHORT
from mmasim.render import decodings, page, svg
from mmasim.render.svg import Cell, tag

_WORD_WIDTH, _TOP, _HEIGHT = 1024, 18, 26


def word(reading: Reading, marked: Collection[str] = ()) -> Element:
    """The bits, highest first, coloured by field. Stray reserved bits are red, and `marked` fields are underlined."""
    table, size = reading.table, _WORD_WIDTH // reading.table.bits
    cells = {
        bit: Cell("", svg.RED if reading.word >> bit & 1 else svg.GREY, f"bit {bit}: reserved, must be 0")
        for bit in range(table.bits)
    }
    parts, below, slanted = [], _TOP + _HEIGHT, False
    for number, entry in enumerate(reading.entries):
        field, value = entry.field, decodings.shown(entry)
        tip = f"{field.name}, bits {field.bits}\nraw {entry.raw:#x}, value {value}\n{entry.meaning}"
        bits = range(field.lsb, field.lsb + field.width)
        cells |= dict.fromkeys(bits, Cell("", svg.pastel(0.58 + number * 0.382), tip, field.name))
        left, width = (table.bits - bits.stop) * size, field.width * size
        label, middle = f"{SHORT.get(field.name, field.name)} = {value}", left + width // 2
        if len(label) * svg.CHARACTER <= width:
            parts.append(tag("text", label, x=middle, y=below + 17))
        else:
            slanted = True
            place = f"translate({middle - 3} {below + 12}) rotate(50)"
            parts.append(tag("text", label, transform=place, text_anchor="start"))
        parts += [
            tag("text", str(bit), x=(table.bits - bit - 0.5) * size, y=12, fill="#66707e")
            for bit in {bits[0], bits[-1]}
        ]
        if field.name in marked:
            parts.append(tag("rect", x=left, y=below, width=width - 1, height=4, fill=svg.RED))
    parts += [
        svg.box(cell._replace(label=str(reading.word >> bit & 1)), (table.bits - 1 - bit) * size, _TOP, size, _HEIGHT)
        for bit, cell in cells.items()
    ]
    return svg.canvas(_WORD_WIDTH + 90, below + (118 if slanted else 26), *parts)


def titled(reading: Reading, marked: Collection[str] = (), role: str = "") -> page.Blocks:
    title = f"{role}{reading.hex} as a {reading.table.name} descriptor: {reading.summary}"
    return [tag("h2", title), page.pictures(word(reading, marked))]


def decoding(decoded: Decoding) -> page.Blocks:
    blocks = [page.table(("word", "kind", "reading"), decodings.kind_rows(decoded))] * (len(decoded.by_table) > 1)
    for group in decoded.plausible:
        for reading in group:
            blocks += titled(reading, [*differences(group), *(problem.field for problem in reading.problems)])
            for label, text in decodings.findings(reading):
                blocks.append(page.note(f"{label}: {text}", "good" if label == "fix" else label))
        heading, *rows = (
            decodings.difference_rows(group)
            if group[1:]
            else [list(decodings.HEADING), *decodings.field_rows(group[0])]
        )
        blocks.append(page.table(heading, rows))
    return blocks
