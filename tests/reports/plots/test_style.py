"""Users' column names in plots."""

import pytest
from matplotlib.figure import Figure

from clwfbench.reports.plots import style


def render_title(title):
    with style.apply_style():
        figure = Figure(figsize=(1, 1))
        figure.suptitle(title)
        return style.encode_figure(figure, "png")


def test_chinese_and_japanese_names_are_not_drawn_as_boxes():
    if not style.find_cjk_fonts():
        pytest.skip("no such font is installed")
    assert len({render_title(title) for title in ("温度", "湿度", "あめ", "ゆき")}) == 4


def test_without_a_font_the_user_is_told_what_to_install(monkeypatch, caplog):
    monkeypatch.setattr(style, "find_cjk_fonts", list)
    style.warn_missing_font.cache_clear()
    render_title("rain")
    assert not caplog.text
    render_title("温度")
    assert "fonts-noto-cjk" in caplog.text
