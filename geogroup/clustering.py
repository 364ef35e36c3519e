"""The result of every clustering method."""

import os
from typing import Any, NoReturn

import geopandas as gpd
import numpy as np
import pandas as pd

from geogroup.algorithms.arrays.types import FloatArray, IntArray
from geogroup.distance.dataset import IndexedRows
from geogroup.errors import InputError, UnavailableAttributeError, format_value
from geogroup.inputs.aggregations import Agg, parse_agg
from geogroup.inputs.boundary import parse_boundary
from geogroup.inputs.columns import PerRow
from geogroup.inputs.files import parse_path, parse_result_layer_names
from geogroup.inputs.frames import Layer, to_geodataframe
from geogroup.inputs.hierarchy import parse_cut, parse_linkage
from geogroup.inputs.labels import parse_truth
from geogroup.inputs.lengths import LengthLike
from geogroup.inputs.options import validate_bool
from geogroup.inputs.statistics.options import parse_simulation_options
from geogroup.layers.colors import COLORS, attach_colors, compute_cluster_colors, start_coloring
from geogroup.layers.hulls.options import HullOptions, parse_hull_options
from geogroup.layers.points import build_centers_layer, build_points_layer, build_summary_table
from geogroup.layers.result_hulls import (
    HullsOption,
    build_result_hulls,
    get_label_column,
    parse_hulls,
)
from geogroup.models.assignment import ClusterAssignment
from geogroup.models.hierarchical import HierarchicalModel, cut_hierarchy, get_hierarchy
from geogroup.plots.summary import format_card, format_repr
from geogroup.progress import with_call_options
from geogroup.storage.state import from_state, to_state
lazy from geogroup.export.geopackage import write_geopackage
lazy from geogroup.inference.significance import filter_significant_clusters
lazy from geogroup.layers.comparisons import build_cluster_comparison
lazy from geogroup.layers.hulls.layer import build_hulls_layer
lazy from geogroup.models.predict import predict_labels
lazy from geogroup.plots.kinds import draw_plot
lazy from geogroup.plots.web_map import build_web_map
lazy from geogroup.scores import report
lazy from geogroup.storage.migration import migrate_state


class Clustering:
    """The clusters of a layer's rows, as returned by ``layer.group.dbscan()`` and similar calls.

    A Clustering is immutable. Each property and method returns a new object, and later edits to
    the source layer do not affect it. It can be pickled.
    """

    __module__ = "geogroup"  # the name in pickles
    __slots__ = ("_assignment",)

    def __init__(self, assignment: ClusterAssignment) -> None:
        self._assignment = assignment

    @property
    def labels(self) -> pd.Series:
        """The cluster of each row, on the layer's index.

        Cluster 0 has the most rows or the largest total weight, cluster 1 the second most, and so
        on. Balanced clusters are numbered by location instead, and those of a scan by likelihood.
        The label -1 is noise, and ``<NA>`` marks a row that was excluded because of a missing
        geometry or value. Labels from ``by()`` keep their values, dtype and name.
        """
        return self._assignment.build_labels()

    @property
    def points(self) -> gpd.GeoDataFrame:
        """The layer with the column ``cluster`` and the method's columns, such as ``is_core``.

        If the layer already has a column with such a name, it is kept as ``NAME_prior``.
        """
        layer = build_points_layer(self._assignment)
        return attach_colors(layer, self._assignment, self._assignment.names.name)

    @property
    def n_clusters(self) -> int:
        """The number of clusters, not counting noise."""
        return len(self._assignment.names)

    @property
    def colors(self) -> pd.Series:
        """The colour of each cluster in all plots, such as ``"#2f6fd0"``, indexed by label."""
        colors = COLORS[compute_cluster_colors(self._assignment)[:-1]]
        return pd.Series(colors, self._assignment.names.copy(), name="color")

    @property
    def params(self) -> dict[str, Any]:
        """The parameters that were used, including those that were selected automatically.

        The dict can be written as JSON. Lengths are in ``params["unit"]``.
        """
        return self._assignment.report_params()

    @property
    def linkage(self) -> FloatArray:
        """The linkage matrix in SciPy's format. It is available only for hierarchical clustering.

        Merge heights are in ``params["unit"]``. Leaf ``i`` is the row at position ``leaves[i]``.
        Each access builds a new array.
        """
        hierarchy = self._require_hierarchy("linkage")
        if self._assignment.rows.per is not None:
            raise UnavailableAttributeError(
                ".linkage is a single hierarchy, but per= builds one for each value. Select the "
                "rows of one value, and cluster them without per."
            )
        return hierarchy.build_scipy_linkage(self._assignment.metric)

    @property
    def leaves(self) -> IntArray:
        """The positions in the layer of the clustered rows, which are the leaves of ``linkage``.

        It is available only for hierarchical clustering.
        """
        self._require_hierarchy("leaves")
        rows = self._assignment.rows
        return rows.select_valid(np.arange(len(rows.frame)))

    @with_call_options
    def cut(
        self, n_clusters: int | None = None, *, distance: LengthLike | None = None
    ) -> Clustering:
        """Cut the same hierarchy at another level, without clustering again.

        This is available only for hierarchical clustering. The linkage does not change.

        Parameters
        ----------
        n_clusters : int, optional
            The number of clusters, as in ``hierarchical``.
        distance : length, optional
            The maximum merge distance, as in ``hierarchical``. It cannot be combined with
            ``n_clusters``.

        Returns
        -------
        Clustering
        """
        hierarchy = self._require_hierarchy("cut()")
        cut = parse_cut(n_clusters, distance)
        parse_linkage(hierarchy.linkage, cut)  # rejects a cut that the linkage does not support
        indexed = IndexedRows.from_dataset(self._assignment.dataset)
        return Clustering(cut_hierarchy(indexed, hierarchy, cut))

    @with_call_options
    def predict(self, other: Layer) -> pd.Series:
        """Return a label for each row of another layer, on its index. The layer can be in any CRS.

        After k-means, a row gets the label of its nearest centre or, with size constraints, of its
        nearest clustered row. After DBSCAN, it gets the label of its nearest core point within
        ``eps``, or -1 if there is none. After the other methods, it gets the label of its nearest
        row. After HDBSCAN, that label is replaced by -1 if the distance exceeds the longest edge
        of the cluster's spanning tree. After a scan, it gets the first cluster whose circle
        contains it.

        Attribute columns are scaled as they were for clustering. Prediction is not supported after
        clustering with ``embed`` or ``time``.
        """
        return predict_labels(self._assignment, to_geodataframe(other))

    @with_call_options
    def test_significance(
        self,
        alpha: float = 0.05,
        *,
        study_area: Any = None,
        background: Layer | None = None,
        n_simulations: int = 999,
        random_state: int | None = 0,
    ) -> Clustering:
        """Keep the clusters of ``dbscan`` that are larger than chance would make them.

        Layers with no pattern are simulated and clustered with the same parameters. The size or
        weight of each cluster is compared with the largest in each simulation, so ``alpha`` is the
        probability of reporting any false cluster. Each value of ``per`` is tested separately.

        Without ``study_area`` or ``background``, the rows keep their locations and their times are
        permuted. If they have no times, they are uniform in their concave hull without outliers.

        Parameters
        ----------
        alpha : float
            The largest p-value of a cluster that is kept. With 1, all clusters are kept.
        study_area : polygon layer, polygon or (west, south, east, north), optional
            The area in which simulated rows are uniform by ground area, as for ``clip``.
        background : GeoDataFrame or GeoSeries, optional
            The points from which simulated locations are sampled without replacement, such as all
            addresses. This accounts for an uneven population. Rows keep their weights and times.
        n_simulations : int
            The number of simulations. The smallest p-value is ``1 / (n_simulations + 1)``.
        random_state : int or None
            The seed of the simulations. None draws a new one, which ``.params`` reports.

        Returns
        -------
        Clustering
            The other clusters have become noise. ``summary()``, ``hulls()`` and ``centers()`` have
            ``p_value``, and ``params["null_model"]`` names the null model.
        """
        options = parse_simulation_options(alpha, n_simulations, random_state)
        return Clustering(
            filter_significant_clusters(self._assignment, study_area, background, options)
        )

    @with_call_options
    def compare_clusters(self, previous: Clustering, *, kind: str = "convex") -> gpd.GeoDataFrame:
        """Return which clusters are new, persistent or have disappeared since an earlier result.

        A cluster is persistent if its hull overlaps that of a previous cluster, with the same value
        of any ``per``. It is paired with the one that it overlaps most.

        Parameters
        ----------
        previous : Clustering
            The earlier result, of any layer in any CRS.
        kind : str
            The kind of hull, as in ``hulls``.

        Returns
        -------
        GeoDataFrame
            The hull of each current cluster, and then of each that has disappeared. The columns are
            ``status``, ``cluster``, ``cluster_previous``, ``count``, ``count_previous`` and
            ``count_change``, and the same for ``weight`` if both results have weights. Where there
            is no cluster, the label is missing and the count is 0.
        """
        if type(previous) is not Clustering:
            raise InputError(
                f"previous={format_value(previous)} is not an in-memory Clustering. Pass the "
                "result of a call such as dbscan(), or use geogroup.compare_grids() for grids."
            )
        return build_cluster_comparison(
            self._assignment, previous._assignment, parse_hull_options(kind)
        )

    @with_call_options
    def silhouette(self, squared: bool = False) -> pd.Series:
        """Return the silhouette width of each row, from -1 to 1.

        It is measured on location or on the scaled columns. The result is exact and needs no
        distance matrix, but the time grows with the square of the number of rows. Noise is
        excluded from the calculation, and has NaN.

        Parameters
        ----------
        squared : bool
            Whether to use squared distances, which suit k-means. This is fast for any layer size.
        """
        return report.compute_silhouettes(self._assignment, validate_bool("squared", squared))

    @with_call_options
    def score(self, truth: PerRow | None = None) -> pd.Series:
        """Return scores for the quality of the clusters. A score that is undefined is NaN.

        Parameters
        ----------
        truth : column name, array or Series, optional
            The known class of each row. This adds the scores ``nmi``, ``mutual_info``, ``ari``,
            ``purity`` and ``matched_accuracy``.

        Returns
        -------
        Series
            The scores are ``n_clusters``, ``noise_share``, ``silhouette``, ``silhouette_se``,
            ``calinski_harabasz``, ``davies_bouldin`` and ``explained_variance``. The silhouette is
            estimated from a sample above 100,000 clustered rows, or above 25,000 if more than
            three columns are clustered.
        """
        classes = None if truth is None else parse_truth(self._assignment.rows.frame, truth)
        return report.compute_scores(self._assignment, classes)

    @with_call_options
    def match(self, truth: PerRow) -> pd.DataFrame:
        """Return the contingency table of clusters and classes, with row counts or total weights.

        Clusters and classes are paired one to one, so that the pairs contain as many rows as
        possible. The pairs are on the diagonal of the table.

        Parameters
        ----------
        truth : column name, array or Series
            The known class of each row.
        """
        classes = parse_truth(self._assignment.rows.frame, truth)
        return report.match_classes(self._assignment, classes)

    @with_call_options
    def summary(self, agg: Agg | None = None) -> pd.DataFrame:
        """Return a table with one row for each cluster, indexed by label.

        Parameters
        ----------
        agg : dict, optional
            The columns to aggregate for each cluster, as in ``hulls``.

        Returns
        -------
        DataFrame
            The columns are ``count``, ``location_count`` (the number of distinct locations),
            ``share`` (the fraction of the rows or of the weight), the mean ``silhouette``,
            ``spread_m`` or ``spread`` (the standard distance), the mean or mode of each clustered
            column, ``weight`` if the rows are weighted, and then the columns of ``agg``.
        """
        aggregations = parse_agg(self._assignment.rows.frame, agg)
        cluster_scores = report.compute_cluster_scores(self._assignment)
        return build_summary_table(self._assignment, cluster_scores, aggregations)

    @with_call_options
    def centers(self, agg: Agg | None = None) -> gpd.GeoDataFrame:
        """Return a point layer with the mean centre of each cluster.

        If the rows have weights, the centres are weighted means.

        Parameters
        ----------
        agg : dict, optional
            The columns to aggregate for each cluster, as in ``hulls``.

        Returns
        -------
        GeoDataFrame
            The columns are ``cluster``, ``count``, ``weight`` if the rows are weighted, and then
            the columns of ``agg``. The rows are sorted by label.
        """
        aggregations = parse_agg(self._assignment.rows.frame, agg)
        return attach_colors(build_centers_layer(self._assignment, aggregations), self._assignment)

    @with_call_options
    def hulls(
        self,
        kind: str = "convex",
        *,
        agg: Agg | None = None,
        buffer: LengthLike | None = None,
        pad: LengthLike | None = None,
        clip: Any = None,
        overlap: bool | None = None,
        max_edge: LengthLike | None = None,
        holes: bool = False,
        n_std: float | None = None,
    ) -> gpd.GeoDataFrame:
        """Return a valid polygon around each cluster, in the layer's CRS. Noise has no polygon.

        Parameters
        ----------
        kind : str
            The type of polygon: "convex", "concave", "envelope", "rectangle", "circle", "ellipse",
            "territory" or "union". An envelope is aligned with the axes of the map, and a rectangle
            is rotated to be as small as possible. An ellipse shows the dispersion of the points,
            and need not contain all of them. Territories assign every location to the cluster
            that has the nearest member. After a scan, circles are the clusters' own. A union
            dissolves the members, and for points requires ``buffer``. Hulls cover the whole of
            lines and polygons, and the territories of adjoining polygons are their unions.
        agg : dict, optional
            The columns to aggregate for each cluster. For example,
            ``{"price": "mean", "type": ["mode", "nunique"]}`` adds ``price_mean``, ``type_mode``
            and ``type_nunique``. It accepts pandas' aggregation names, ``"mode"`` and functions.
        buffer : length, optional
            The distance by which to buffer each polygon. Territories are buffered only at their
            outer boundary.
        pad : length, optional
            A hull that is thinner than this length is buffered by it. The default is 1 m or, if
            the layer has no CRS, 1e-4 times the extent of the layer.
        clip : polygon layer, polygon or (west, south, east, north), optional
            The boundary to which the polygons are clipped. Only the rows within it are counted,
            and territories fill it completely. A polygon layer can be in any CRS. A polygon or a
            box must be in the CRS of the points.
        overlap : bool, optional
            If False, an area within several polygons is assigned to the cluster that has the
            nearest member. By default polygons can overlap, except for territories.
        max_edge : length, optional
            For concave hulls only, the widest gap between points that the boundary can span. By
            default it is selected for each cluster.
        holes : bool
            For concave hulls only, whether gaps inside a cluster become holes in its polygon.
        n_std : float, optional
            For ellipses only, the number of standard deviations from the centre to the boundary.
            The default is 2.

        Returns
        -------
        GeoDataFrame
            The columns are ``cluster``, ``count``, ``location_count`` (the number of distinct
            locations), ``area_km2``, ``density_km2``, ``padded``, the columns specific to
            ``kind``, ``weight`` and ``weight_km2`` if the rows are weighted, and then the columns
            of ``agg``. Rectangles and ellipses have ``major_m``, ``minor_m`` and ``bearing``, and
            circles have ``radius_m``. The rows are sorted by label. Areas are true ground areas.
        """
        options = parse_hull_options(
            kind,
            buffer=buffer,
            pad=pad,
            overlap=overlap,
            max_edge=max_edge,
            holes=holes,
            n_std=n_std,
        )
        return self._build_hulls(options, clip, agg)

    @with_call_options
    def to_geopackage(
        self,
        path: str | os.PathLike[str],
        *,
        prefix: str = "",
        overwrite: bool = False,
        hulls: HullsOption = None,
    ) -> None:
        """Write the layers ``points``, ``hulls`` and ``centers`` to a GeoPackage.

        Either all three layers are written, or none.

        Parameters
        ----------
        path : path
            The path of a new or existing ``.gpkg`` file. Its other layers are always preserved.
        prefix : str
            A prefix for each layer name, so that one file can contain several results.
        overwrite : bool
            Whether to replace existing layers with the same names. If False, they cause an error.
        hulls : kind or GeoDataFrame, optional
            The hulls to write, as in ``plot``. The default is the same too, except that clusters
            of attribute columns get convex hulls.
        """
        path = parse_path(path)
        overwrite = validate_bool("overwrite", overwrite)
        names = parse_result_layer_names(prefix)
        layers = dict(zip(names, self._build_export_layers(hulls), strict=True))
        write_geopackage(path, layers, overwrite)

    @with_call_options
    def plot(self, kind: str = "map", ax: Any = None, *, hulls: HullsOption = None) -> Any:
        """Plot the clusters with matplotlib. Each cluster has the same colour in every plot.

        Parameters
        ----------
        kind : {"map", "spider", "silhouette", "dendrogram", "pairs", "scatter3d", "ordination"}
            The type of plot. "spider" connects each centre to its members. "pairs" and "scatter3d"
            show the clustered columns. "ordination" shows classical multidimensional scaling
            (MDS), or the diffusion coordinates if the columns were embedded.
        ax : Axes, optional
            The Axes to draw on. For "pairs", it is one Axes to divide into panels, or one Axes for
            each panel.
        hulls : kind or GeoDataFrame, optional
            For "map" and "spider", a kind of hull or a layer from ``hulls()``. By default a map
            has concave hulls after DBSCAN, HDBSCAN and single linkage, territories after
            ``contiguous``, circles after a scan, no hulls for clusters of attribute columns, and
            otherwise convex hulls. Adjoining polygons, such as tracts, have unions instead.

        Returns
        -------
        Axes, or for "pairs" an array of Axes
        """
        return draw_plot(self._assignment, kind, ax, parse_hulls(self._assignment, hulls))

    @with_call_options
    def explore(self, *, hulls: HullsOption = None, **options: Any) -> Any:
        """Return an interactive web map of the hulls, with tooltips, and a sample of the rows.

        This requires the optional dependency ``geogroup[explore]``.

        Parameters
        ----------
        hulls : kind or GeoDataFrame, optional
            The hulls to show, as in ``plot``.
        **options
            Keyword arguments for ``folium.Map``, such as ``tiles=None``.

        Returns
        -------
        folium.Map
        """
        return build_web_map(self._assignment, parse_hulls(self._assignment, hulls), options)

    def __repr__(self) -> str:
        return format_repr(self._assignment)

    def _repr_html_(self) -> str | None:
        return format_card(self._assignment)

    def __getstate__(self) -> Any:
        return to_state(self._assignment)

    def __setstate__(self, state: Any) -> None:
        self._assignment = from_state(migrate_state(state))

    def _build_hulls(self, options: HullOptions, clip: Any, agg: Agg | None) -> gpd.GeoDataFrame:
        frame = self._assignment.rows.frame
        boundary = parse_boundary(clip, frame.crs)
        get_colors = start_coloring(self._assignment)
        layer = build_hulls_layer(self._assignment, options, boundary, parse_agg(frame, agg))
        return attach_colors(layer, self._assignment, colors=get_colors())

    def _build_export_layers(self, hulls: HullsOption) -> tuple[Any, Any, Any]:
        """Return the points, the hulls and the centres."""
        assignment = self._assignment
        layer = build_result_hulls(assignment, parse_hulls(assignment, hulls))
        layer = attach_colors(layer.copy(), assignment, get_label_column(assignment, layer))
        return self.points, layer, self.centers()

    def _require_hierarchy(self, member: str) -> HierarchicalModel:
        if (hierarchy := get_hierarchy(self._assignment)) is None:
            raise UnavailableAttributeError(
                f".{member} requires a hierarchy, but this result is from "
                f"{self._assignment.model.name}(). Use layer.group.hierarchical(...)."
            )
        return hierarchy

    def _reject_use_as_column(self, *_: object, **__: object) -> NoReturn:
        raise InputError(
            "A Clustering is not a column of values. Use its .labels, as in "
            'layer["cluster"] = result.labels, or its .points for the entire layer.'
        )

    # Without these methods, pandas would fill a column with references to this object.
    __iter__ = __len__ = __array__ = _reject_use_as_column

    def __bool__(self) -> bool:
        return True
