from tests.support import expected
from tests.tui.driving import browsing


async def test_auxiliary_nodes_are_hidden_until_asked_for():
    async with browsing("catsdogs-run") as user:
        await user.press("4", "m")
        shown = [node.name for node in user.view.pane.list.item.nodes()]
        assert "conv1/Conv2D" in shown
        assert not [name for name in shown if name.startswith(("save/", "optimizer/gradients"))]
        await user.press("a")
        assert user.view.pane.list.item.count == expected("catsdogs-run")["graph"]["nodes"]


async def test_a_node_shows_its_attributes_and_shapes(snapshot):
    async with browsing("catsdogs-run", (120, 36)) as user:
        await user.press("4", "m")
        await user.find("conv2/ Conv2D")
        await user.press("escape")
        assert 'padding  "SAME"' in user.screen
        assert "conv2/Conv2D:0  float32 [8, 8, 8, 8]" in user.screen
        assert await user.steady_screen() == snapshot


async def test_steps_to_producers_and_consumers_have_a_history():
    async with browsing("catsdogs-run") as user:
        await user.press("4", "m")
        await user.find("conv1/BiasAdd")
        visited = []
        for key in "ccbbfpp":
            await user.press(key)
            visited.append(user.name)
        assert visited == [
            *("conv1/conv1", "pooling1_lrn/pooling1", "conv1/conv1", "conv1/BiasAdd"),
            *("conv1/conv1", "conv1/BiasAdd", "conv1/Conv2D"),
        ]
        await user.press("tab", "j", "enter")
        assert user.name == "conv1/weights/read"


async def test_enter_goes_into_a_function_and_escape_leaves_it():
    async with browsing("savedmodel-tf2") as user:
        await user.press("4", "m")
        await user.find("StatefulPartitionedCall")
        await user.press("enter")
        await user.find("StatefulPartitionedCall")
        await user.press("enter")
        await user.find("Softmax")
        assert user.name.startswith("StatefulPartitionedCall/StatefulPartitionedCall/")
        assert user.view.place.node.op == "Softmax"
        await user.press("escape", "escape", "u")
        assert user.name == "StatefulPartitionedCall"


async def test_a_subgraph_leads_to_the_outer_values_that_it_reads():
    async with browsing("onnx-control-flow") as user:
        await user.press("4", "m")
        await user.find("If")
        await user.press("enter", "G")
        assert len(user.view.scope.path) == 1
        await user.press("p", "p")
        assert user.view.scope.path == ()


async def test_a_filter_reaches_into_functions():
    async with browsing("savedmodel-tf2") as user:
        await user.press("4", "m")
        await user.find("small_cnn Softmax")
        await user.press("enter")
        assert (user.view.place.node.op, len(user.view.scope.path)) == ("Softmax", 2)
