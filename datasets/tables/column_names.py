"""Common column names. A name only proposes a role, which the values of the column must confirm."""

import difflib
import re
from collections.abc import Sequence

from clwfbench.datasets.core.errors import DataError

DATE_PARTS = {
    "year": "year yr yy yyyy jahr año ano anno année annee jaar 年",
    "quarter": "quarter qtr",
    "month": "month mo mon mm mnth monat mes mois mese maand 月",
    "week": "week wk weekofyear epiweek woche",
    "day": "day dy dd da dom dayofmonth tag dia día jour giorno dag 日",
    "day of the year": "doy dayofyear yday jday julianday julian",
    "hour": "hour hr hh hhmm hrmn hourending stunde hora heure ora uur 時 时 小时",
    "minute": "minute min mn mm mi 分",
    "second": "second sec ss 秒",
    "weekday": "weekday dow dayofweek wday",
}
DATE = "date datum fecha data yyyymmdd yyyymm 日期 日付 年月日 年月"
TIME = "time timestamp datetime epoch zeit zeitstempel uhrzeit tijd 时间 時間 時刻 日時 年月日時"
STEP = (
    "step timestep t ts ds dt unix cycle frame period tick elapsed seconds minutes hours days visit wave "
    "datenum jd mjd decyear"
)
TIME_ZONE = "utc gmt local lst est cet"
ENTITY = (
    "station stations stn staid site location loc patient subject participant stay person user customer unit sensor "
    "device node meter machine engine turbine well buoy plot store shop product item sku ticker symbol country entity "
    "region city county series animal 站点 地点"
)
IDENTIFIER = "id ids uid uuid code cd key zip zipcode postcode serial fips wban usaf"
ROW_NUMBER = "no nr n num number row rownames index idx record rec recno obs sample seq unnamed 0 序号 番号"
VARIABLE = (
    "variable var parameter param element metric indicator measure measurement pollutant analyte itemid tag channel "
    "datatype signal quantity 指标 項目"
)
VALUE = "value values val valuenum result reading measurement wert valor valeur 值 値"
FLAG = "flag flags flg qc qa qf qn qaqc qflag mflag sflag qualifier attributes 品質情報 均質番号"
QUALITY = "q quality qual status source valid validity f"


def split_words(name: str) -> list[str]:
    """Return the lower-case words of a name, without a unit or remark in brackets."""
    stripped = re.sub(r"\(.*?\)|\[.*?\]", " ", name)
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", stripped).lower())


def is_named(name: str, *vocabularies: str) -> bool:
    """Return whether the whole name, apart from a time zone, is in one of the space-separated vocabularies."""
    joined = "".join(word for word in split_words(name) if word not in TIME_ZONE.split())
    return any(joined in vocabulary.split() for vocabulary in vocabularies)


def contains_word(name: str, *vocabularies: str) -> bool:
    return any(word in vocabulary.split() for word in split_words(name) for vocabulary in vocabularies)


def contains_time_word(name: str) -> bool:
    has_suffix = bool(re.search(r"(?i)date\b|datum|time\b|date_", name))
    return is_named(name, DATE) or contains_word(name, TIME) or has_suffix


def is_label_name(name: str, vocabulary: str) -> bool:
    """Return True for `station`, `Station Name` and `site_no`, but not for `station pressure`."""
    words = split_words(name)
    stem = re.sub(r"(?:id|code|name|no|nr|num|number)$", "", "".join(words))
    has_suffix = len(words) > 1 and contains_word(words[-1], IDENTIFIER, "name no nr num number")
    return is_named(name, vocabulary) or stem in vocabulary.split() or (has_suffix and contains_word(name, vocabulary))


def is_identifier(name: str) -> bool:
    """Return True for `order_id` and `site_no`. A column named `sensor` may hold its number or its readings."""
    last_word = "".join(split_words(name)[-1:])
    has_suffix = last_word.endswith(("id", "no", "nr", "num", "ber"))
    return last_word in IDENTIFIER.split() or (is_label_name(name, ENTITY) and has_suffix)


def is_flag(name: str, all_names: Sequence[str]) -> bool:
    """Return True for `TA_QC`, and for `Q_TX` or `rain quality` if `all_names` has `TX` or `rain`."""
    stem = [word for word in split_words(name) if word not in QUALITY.split()]
    has_subject = bool(stem) and contains_word(name, QUALITY) and any(split_words(other) == stem for other in all_names)
    return contains_word(name, FLAG) or has_subject or is_named(name, "quality dataquality qualitylevel")


def find_columns(name: str, names: Sequence[str]) -> list[int]:
    """Return the index of every column named `name`. Raises `DataError` if there is none."""
    indices = [index for index, other in enumerate(names) if other == name.strip()]
    if not indices:
        closest = difflib.get_close_matches(name, names, n=1, cutoff=0)
        raise DataError(f"there is no column {name!r}; did you mean {closest[0]!r}?")
    return indices


def format_list(items: Sequence[str], max_count: int = 12) -> str:
    if len(items) <= max_count:
        return ", ".join(items)
    return f"{', '.join(items[: max_count - 2])} and {len(items) - max_count + 2:,} more"
