"""A study's results as a Markdown table."""

import pandas as pd


def markdown(table: pd.DataFrame) -> str:
    def text(value: object) -> str:
        if not isinstance(value, float):
            return str(value)
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"

    flat = table.reset_index()
    lines = [flat.columns, ["---"] * flat.shape[1], *flat.astype(object).to_numpy()]
    return "\n".join(f"| {' | '.join(map(text, line))} |" for line in lines)
