"""The actor behind the web app. It has a module of its own so that actors do not import the app."""

from collections import Counter

from actors import Context, actor, tool


@tool(idempotent=True)
def count_words(text: str) -> dict[str, int]:
    return dict(Counter(text.lower().split()))


@actor
async def tally(ctx: Context, texts: list[str], delay_s: float = 0) -> dict[str, int]:
    await ctx.sleep(delay_s)
    total: Counter[str] = Counter()
    for counts in await ctx.map(count_words, texts):
        total.update(counts)
    return dict(total.most_common(3))
