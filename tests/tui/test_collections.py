from tests.support import expected
from tests.tui.driving import browsing

COLLECTIONS = expected("catsdogs-run")["collections"]


def listed(user):
    return [item.name for item in user.view.items.rows]


async def test_items_are_in_stored_order_and_the_scope_applies_as_it_is_typed(snapshot):
    async with browsing("catsdogs-run") as user:
        await user.press("3", "G", "k")
        assert listed(user) == COLLECTIONS["trainable_variables"]
        await user.type("/conv[12")
        assert "not a regex" in user.screen
        await user.type("]/w")
        assert listed(user) == ["conv1/weights:0", "conv2/weights:0"]
        assert await user.steady_screen() == snapshot
        await user.press("ctrl+u")
        await user.type("weights")
        assert "No name starts with this scope." in user.screen


async def test_enter_goes_to_the_variable_or_the_node():
    async with browsing("catsdogs-run") as user:
        await user.press("3", "G", "enter", "j", "enter")
        assert (user.view, user.name) == (user.app.views["variables"], COLLECTIONS["variables"][1][:-2])
        await user.press("escape", "h", "k", "k", "l", "enter")
        assert (user.view, user.name) == (user.app.views["nodes"], "optimizer/Adam")


async def test_a_variable_leads_to_its_place_in_a_collection():
    async with browsing("catsdogs-run") as user:
        await user.find("conv2/biases")
        await user.press("tab", "enter", "enter")
        assert (user.view.keys.current, user.name) == ("trainable_variables", "conv2/biases:0")
