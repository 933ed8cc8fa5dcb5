"""The standard forms of the weighted sums of samples. Each is one GridSample, in float32.

Two faults of ONNX Runtime shape them. It drops a Cast that does nothing, and if only a branch read
that, then its input too. And up to 1.25 at least, it crashes on folding an absent input with a
constant in the branch that is not taken, so the zero that meets one is made from no element of X.
"""

from .form_text import function, if_given, if_set

_CONSTANTS = """
    axis_0 = Constant <value_ints = [0]> ()
    axis_1 = Constant <value_ints = [1]> ()
    axis_3 = Constant <value_ints = [3]> ()
    int_0 = Constant <value_int = 0> ()
    int_1 = Constant <value_int = 1> ()
    ints_2 = Constant <value_ints = [2]> ()
    zero = Constant <value_float = 0.0> ()
    half = Constant <value_float = 0.5> ()
    minus_one = Constant <value_float = -1.0> ()
    like_zero = CastLike (zero, X)
    no_images = Slice (X, axis_0, axis_0, axis_0)
    no_values = Reshape <allowzero = 1> (no_images, axis_0)
    zeros = Unsqueeze (like_zero, axis_0)
    run_zero = Concat <axis = 0> (no_values, zeros)
    X_32 = Cast <to = 1> (X)
    batch = Shape <end = 1> (X)"""

# From `maps` [N, M, D, H, W] to `sums` [N, Q, M, D]. `places` [N, Q, M, K, (x, y)] are in pixels
# of a part of the maps, which has the size `extents` and lies at `corners`.
_SUMS = f"""
    is_after = Greater (places, minus_one)
    is_before = Less (places, extents)
    is_inside = And (is_after, is_before)
    on_maps = Add (places, corners)
    off_maps = Constant <value_float = -9.0> ()
    safe_places = Where (is_inside, on_maps, off_maps)
    height_width = Shape <start = 3> (maps)
    swapped = Constant <value_ints = [1, 0]> ()
    width_height = Gather (height_width, swapped)
    map_size = Cast <to = 1> (width_height)
    half_size = Mul (map_size, half)
    from_edge = Add (safe_places, half)
    from_middle = Sub (from_edge, half_size)
    grid = Div (from_middle, half_size)

    batch_and_heads = Shape <end = 2> (maps)
    map_count = ReduceProd (batch_and_heads)
    map_shape = Shape <start = 2> (maps)
    maps_shape = Concat <axis = 0> (map_count, map_shape)
    maps_4d = Reshape <allowzero = 1> (maps, maps_shape)
    grid_by_head = Transpose <perm = [0, 2, 1, 3, 4]> (grid)
    grid_shape = Shape <start = 2> (grid_by_head)
    grids_shape = Concat <axis = 0> (map_count, grid_shape)
    grids_4d = Reshape <allowzero = 1> (grid_by_head, grids_shape)
    samples_4d = GridSample (maps_4d, grids_4d)
    sample_shape = Shape <start = 1> (samples_4d)
    samples_shape = Concat <axis = 0> (batch_and_heads, sample_shape)
    samples = Reshape <allowzero = 1> (samples_4d, samples_shape)

    {if_set("softmax", "gates", "given_gates", "{y} = Softmax <axis = 3> ({x})")}
    gates_by_head = Transpose <perm = [0, 2, 1, 3]> (gates)
    gates_5d = Unsqueeze (gates_by_head, ints_2)
    terms = Mul (samples, gates_5d)
    axis_4 = Constant <value_ints = [4]> ()
    sums_by_head = ReduceSum <keepdims = 0> (terms, axis_4)
    sums = Transpose <perm = [0, 3, 1, 2]> (sums_by_head)
    Y_32 = Reshape <allowzero = 1> (sums, output_shape)
    Y = CastLike (Y_32, X)"""

# The levels lie one below the other on a single map, with a row of zeros after each.
DEFORM_ATTENTION = function(
    """DeformAttention <softmax: int = 0>
    (X, shapes, locations, weights, points, origins, scales, padding)""",
    _CONSTANTS,
    """
    pixels = Shape <start = 1, end = 2> (X)
    heights = Gather <axis = 1> (shapes, int_0)
    widths = Gather <axis = 1> (shapes, int_1)
    areas = Mul (heights, widths)
    starts = CumSum <exclusive = 1> (areas, int_0)
    spaced_heights = Add (heights, int_1)
    tops = CumSum <exclusive = 1> (spaced_heights, int_0)
    row_count = ReduceSum <keepdims = 0> (spaced_heights)
    column_count = ReduceMax <keepdims = 0> (widths)
    all_rows = Range (int_0, row_count, int_1)
    columns = Range (int_0, column_count, int_1)
    rows_2d = Unsqueeze (all_rows, axis_1)
    is_below = GreaterOrEqual (rows_2d, tops)
    below = Cast <to = 7> (is_below)
    levels_begun = ReduceSum (below, axis_1)
    row_levels = Sub (levels_begun, int_1)
    row_tops = Gather (tops, row_levels)
    row_heights = Gather (heights, row_levels)
    row_widths = Gather (widths, row_levels)
    row_starts = Gather (starts, row_levels)
    rows = Sub (rows_2d, row_tops)
    is_row = Less (rows, row_heights)
    is_column = Less (columns, row_widths)
    is_pixel = And (is_row, is_column)
    above = Mul (rows, row_widths)
    firsts = Add (row_starts, above)
    sources = Add (firsts, columns)
    sources_or_zeros = Where (is_pixel, sources, pixels)

    no_rows_shape = Concat <axis = 0> (axis_0, pixels)
    no_flags = Cast <to = 9> (no_values)
    no_rows = Reshape <allowzero = 1> (no_flags, no_rows_shape)
    no_padding = Constant <value = bool[1, 1] {0}> ()""",
    if_given("padding", "is_padding", "no_padding", "{y} = Concat <axis = 0> (no_rows, padding)"),
    """
    axes_2_3 = Constant <value_ints = [2, 3]> ()
    is_padding_4d = Unsqueeze (is_padding, axes_2_3)
    values = Where (is_padding_4d, zero, X_32)
    one_more_pixel = Constant <value = int64[8] {0, 0, 0, 0, 0, 1, 0, 0}> ()
    values_and_zeros = Pad (values, one_more_pixel)
    maps_last = Gather <axis = 1> (values_and_zeros, sources_or_zeros)
    maps = Transpose <perm = [0, 3, 4, 1, 2]> (maps_last)

    sums_shape = Shape <end = 3> (weights)
    points_shape = Shape <start = 3> (weights)
    point_count = ReduceProd (points_shape)
    gates_shape = Concat <axis = 0> (sums_shape, point_count)
    weights_32 = Cast <to = 1> (weights)
    given_gates = Reshape <allowzero = 1> (weights_32, gates_shape)
    level_count = Shape (heights)
    equal_count = Div (point_count, level_count)
    equal_counts = Expand (equal_count, level_count)""",
    if_given(
        "points",
        "counts",
        "equal_counts",
        "run_0 = Cast <to = 7> (run_zero)  {y} = Max (run_0, points)",
    ),
    """
    first_points = CumSum <exclusive = 1> (counts, int_0)
    last_point = Squeeze (point_count)
    all_points = Range (int_0, last_point, int_1)
    points_2d = Unsqueeze (all_points, axis_1)
    is_past = GreaterOrEqual (points_2d, first_points)
    past = Cast <to = 7> (is_past)
    levels_reached = ReduceSum (past, axis_1)
    point_levels = Sub (levels_reached, int_1)
    point_widths = Gather (widths, point_levels)
    point_heights = Gather (heights, point_levels)
    point_tops = Gather (tops, point_levels)
    point_lefts = Mul (point_tops, int_0)
    whole_extents = Concat <axis = 1> (point_widths, point_heights)
    whole_corners = Concat <axis = 1> (point_lefts, point_tops)
    extents = Cast <to = 1> (whole_extents)
    corners = Cast <to = 1> (whole_corners)
    like_one = CastLike (int_1, X)""",
    if_given("scales", "any_scales", "like_one", "{y} = Sum (run_zero, scales)"),
    if_given("origins", "any_origins", "like_zero", "{y} = Sum (run_zero, origins)"),
    """
    locations_32 = Cast <to = 1> (locations)
    scales_32 = Cast <to = 1> (any_scales)
    origins_32 = Cast <to = 1> (any_origins)
    scaled = Mul (locations_32, scales_32)
    shares = Add (scaled, origins_32)
    places_shape = Concat <axis = 0> (gates_shape, ints_2)
    shares_5d = Reshape <allowzero = 1> (shares, places_shape)
    stretched = Mul (shares_5d, extents)
    places = Sub (stretched, half)
    batch_and_queries = Shape <end = 2> (weights)
    heads_shape = Shape <start = 2> (X)
    channels = ReduceProd (heads_shape)
    output_shape = Concat <axis = 0> (batch_and_queries, channels)""",
    _SUMS,
)

DEFORM_CONV_V3 = function(
    """DeformConvV3 <kernel_shape, strides: ints = [1, 1], dilations: ints = [1, 1],
    pads: ints = [0, 0, 0, 0], group: int = 1, offset_scale: float = 1.0, remove_center: int = 0,
    softmax: int = 0> (X, offset, mask)""",
    _CONSTANTS,
    """
    kernel = Constant <value_ints: ints = @kernel_shape> ()
    steps = Constant <value_ints: ints = @strides> ()
    gaps = Constant <value_ints: ints = @dilations> ()
    margins = Constant <value_ints: ints = @pads> ()
    group_count = Constant <value_int: int = @group> ()
    scale = Constant <value_float: float = @offset_scale> ()
    removed = Constant <value_int: int = @remove_center> ()
    x_y = Constant <value_ints = [1, 0]> ()

    groups = Unsqueeze (group_count, axis_0)
    channels = Shape <start = 3> (X)
    group_channels = Div (channels, groups)
    images_shape = Shape <end = 3> (X)
    grouped_shape = Concat <axis = 0> (images_shape, groups, group_channels)
    maps_last = Reshape <allowzero = 1> (X_32, grouped_shape)
    maps = Transpose <perm = [0, 3, 4, 1, 2]> (maps_last)
    plane = Shape <start = 1, end = 3> (X)
    whole_extents = Gather (plane, x_y)
    extents = Cast <to = 1> (whole_extents)
    corners = Identity (zero)

    kernel_height = Gather (kernel, int_0)
    kernel_area = ReduceProd <keepdims = 0> (kernel)
    tap_count = Sub (kernel_area, removed)
    middle = Div (kernel, ints_2)
    middle_row = Gather (middle, int_0)
    middle_column = Gather (middle, int_1)
    before_middle = Mul (middle_column, kernel_height)
    middle_tap = Add (before_middle, middle_row)
    kept_taps = Range (int_0, tap_count, int_1)
    is_later = GreaterOrEqual (kept_taps, middle_tap)
    later = Cast <to = 7> (is_later)
    skipped = Mul (later, removed)
    taps = Add (kept_taps, skipped)
    taps_2d = Unsqueeze (taps, axis_1)
    tap_columns = Div (taps_2d, kernel_height)
    tap_rows = Mod (taps_2d, kernel_height)
    tap_places = Concat <axis = 1> (tap_rows, tap_columns)
    last_tap = Sub (kernel, int_1)
    span = Mul (last_tap, gaps)
    half_span = Div (span, ints_2)
    dilated = Mul (tap_places, gaps)
    reach_y_x = Sub (dilated, half_span)
    whole_reach = Gather <axis = 1> (reach_y_x, x_y)
    reach = Cast <to = 1> (whole_reach)

    out_plane = Shape <start = 1, end = 3> (offset)
    out_width = Gather (out_plane, int_1)
    pixel_count = ReduceProd <keepdims = 0> (out_plane)
    out_pixels = Range (int_0, pixel_count, int_1)
    axes_1_2_3 = Constant <value_ints = [1, 2, 3]> ()
    pixels_4d = Unsqueeze (out_pixels, axes_1_2_3)
    out_rows = Div (pixels_4d, out_width)
    out_columns = Mod (pixels_4d, out_width)
    out_places = Concat <axis = 3> (out_rows, out_columns)
    strided = Mul (out_places, steps)
    margins_before = Slice (margins, axis_0, ints_2)
    first_centre = Sub (half_span, margins_before)
    centres_y_x = Add (strided, first_centre)
    whole_centres = Gather <axis = 3> (centres_y_x, x_y)
    centres = Cast <to = 1> (whole_centres)

    queries = Shape (out_pixels)
    points = Shape (taps)
    pairs = Mul (points, ints_2)
    triples = Add (pairs, points)
    most_channels = Mul (triples, groups)
    used = Slice (offset, axis_0, most_channels, axis_3)
    used_channels = Shape <start = 3> (used)
    group_entries = Div (used_channels, groups)
    entries_shape = Concat <axis = 0> (batch, queries, groups, group_entries)
    entries = Reshape <allowzero = 1> (used, entries_shape)
    gates_shape = Concat <axis = 0> (batch, queries, groups, points)
    packed_gates = Slice (entries, pairs, triples, axis_3)""",
    if_given("mask", "any_gates", "packed_gates", "{y} = Sum (run_zero, mask)"),
    """
    gates_32 = Cast <to = 1> (any_gates)
    given_gates = Reshape <allowzero = 1> (gates_32, gates_shape)
    flat_shifts = Slice (entries, axis_0, pairs, axis_3)
    shifts_32 = Cast <to = 1> (flat_shifts)
    places_shape = Concat <axis = 0> (gates_shape, ints_2)
    shifts = Reshape <allowzero = 1> (shifts_32, places_shape)
    moved = Add (reach, shifts)
    scaled = Mul (scale, moved)
    places = Add (centres, scaled)
    output_shape = Concat <axis = 0> (batch, out_plane, channels)""",
    _SUMS,
)
