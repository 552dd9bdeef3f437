"""Drawing directly on matplotlib's Agg renderer, which is three times faster than its figures and axes."""

import io
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache

import matplotlib
import numpy as np
from matplotlib.backend_bases import GraphicsContextBase
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.colors import to_rgba
from matplotlib.path import Path
from matplotlib.transforms import Affine2D, Bbox
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageFont

from ..colors import MUTED_COLOR, TEXT_COLOR, Rgb

DPI = 150
_PX_PER_PT = DPI / 72

Color = str | Rgb


@dataclass(frozen=True)
class TextStyle:
    """The font and colours of a text."""

    size_pt: float = 8.5
    color: str = TEXT_COLOR
    bold: bool = False
    box: str | None = None  # the colour of a label behind it


TITLE, NOTE, LABEL = TextStyle(color=MUTED_COLOR), TextStyle(7.5, MUTED_COLOR), TextStyle(7.5, box="white")


class Canvas:
    """A white image. Positions are in inches from its top left corner."""

    def __init__(self, width_in: float, height_in: float) -> None:
        self._size_px = round(width_in * DPI), round(height_in * DPI)
        self.renderer = RendererAgg(*self._size_px, DPI)
        np.asarray(self.renderer.buffer_rgba())[:] = 255
        self._texts: list[tuple[np.ndarray, str, TextStyle, tuple[float, float]]] = []

    def add_panel(self, box_in: Sequence[float], x: Sequence[float], y: Sequence[float], title: str = "") -> "Panel":
        """Add a panel at `box_in` (left, top, width, height), spanning `x` rightwards and `y` upwards."""
        left, top, width, height = (round(DPI * inches) for inches in box_in)
        if title:
            self.draw_text((box_in[0] + box_in[2] / 2, box_in[1] - 0.03), title, TITLE, (0.5, 1))
        return Panel(self, Bbox.from_bounds(left, self._size_px[1] - top - height, width, height), x, y)

    def draw_text(
        self, position_in: ArrayLike, text: str, style: TextStyle, anchor: tuple[float, float] = (0.5, 0.5)
    ) -> None:
        """Draw text above all else. `anchor` runs from (0, 0) at the text's top left to (1, 1)."""
        self._texts.append((DPI * np.asarray(position_in), text, style, anchor))

    def encode_png(self) -> bytes:
        """Return the finished image."""
        image = Image.fromarray(np.asarray(self.renderer.buffer_rgba())).convert("RGB")
        for position_px, text, style, anchor in self._texts:
            glyphs = _render_text(text, style.size_pt, style.bold)
            size_px = np.array(glyphs.size)
            left, top = (
                np.clip(position_px - size_px * anchor, 0, np.maximum(self._size_px - size_px, 0)).round().astype(int)
            )
            if style.box:
                ImageDraw.Draw(image).rounded_rectangle(
                    (left - 3, top, left + size_px[0] + 2, top + size_px[1]), 3, style.box
                )
            image.paste(style.color, (int(left), int(top)), glyphs)
        png = io.BytesIO()
        image.save(png, "png", compress_level=1, compress_type=zlib.Z_RLE)
        return png.getvalue()


class Panel:
    """A rectangle of a canvas with its own coordinates. Everything but text is clipped to it."""

    def __init__(self, canvas: Canvas, box_px: Bbox, x: Sequence[float], y: Sequence[float]) -> None:
        self.x, self.y, self._canvas, self._box_px = x, y, canvas, box_px
        scales = box_px.width / (x[1] - x[0]), box_px.height / (y[1] - y[0])
        self._to_px = Affine2D().translate(-x[0], -y[0]).scale(*scales).translate(box_px.x0, box_px.y0)

    def draw_line(self, points: ArrayLike, color: Color, width_pt: float = 1, dashed: bool = False) -> None:
        """Draw a polyline through `points` (N, 2)."""
        pen = self._create_pen(color, width_pt)
        if dashed:
            pen.set_dashes(0, (2.5, 1.8))
        self._canvas.renderer.draw_path(pen, Path(np.asarray(points, float)), self._to_px)

    def draw_ruler(self, ends: np.ndarray, color: Color, width_pt: float = 1.6) -> None:
        """Draw a line between `ends` (2, 2), with a tick across each end."""
        ends_px = self._to_px.transform(ends)
        along = (ends_px[1] - ends_px[0]) / max(float(np.linalg.norm(ends_px[1] - ends_px[0])), 1e-6)
        tick_px = 2 * _PX_PER_PT * np.array([[-along[1], along[0]], [along[1], -along[0]]])
        self.draw_line(ends, color, width_pt)
        for end_px in ends_px:
            self.draw_line(self._to_px.inverted().transform(end_px + tick_px), color, 0.8)

    def fill_path(self, path: Path, fill: Color, opacity: float, edge: Color, width_pt: float) -> None:
        """Fill and outline a closed path."""
        self._canvas.renderer.draw_path(self._create_pen(edge, width_pt), path, self._to_px, to_rgba(fill, opacity))

    def draw_marker(self, point: ArrayLike, shape: Path, radius_pt: float, fill: Color) -> None:
        """Draw a marker, whose `shape` has radius 1."""
        transform = Affine2D().scale(radius_pt * _PX_PER_PT).translate(*self._to_px.transform(point))
        self._canvas.renderer.draw_path(self._create_pen(TEXT_COLOR, 0.5), shape, transform, to_rgba(fill))

    def draw_points(self, points: np.ndarray, colors: np.ndarray, radius_pt: float) -> None:
        """Draw `points` (N, 2) in order, in `colors` (N, 3) within [0, 1]."""
        width, height, radius = 2 * int(self._box_px.width), 2 * int(self._box_px.height), 2 * radius_pt * _PX_PER_PT
        disc = np.argwhere(np.hypot(*np.mgrid[-9:10, -9:10]) <= radius) - 9
        centers = (2 * (self._to_px.transform(points) - self._box_px.p0)).astype(int)
        columns, rows = np.clip(centers[:, None] + disc, 0, (width - 1, height - 1)).T.reshape(2, len(disc), -1)
        pixels = np.full((height, width, 3), 255, np.uint8)
        pixels[height - 1 - rows.T, columns.T] = (255 * colors[:, None]).astype(np.uint8)
        self.draw_image(np.asarray(Image.fromarray(pixels).reduce(2)))

    def draw_image(self, pixels: np.ndarray) -> None:
        """Fill the panel with uint8 (rows, columns) or (rows, columns, 3), the first row at the top."""
        size_px = int(self._box_px.width), int(self._box_px.height)
        fitted = Image.fromarray(pixels).resize(size_px, Image.Resampling.BILINEAR).convert("RGBA")
        left, top = int(self._box_px.x0), int(self._canvas.renderer.height - self._box_px.y1)
        target = np.asarray(self._canvas.renderer.buffer_rgba())[top : top + size_px[1], left : left + size_px[0]]
        target[:] = np.asarray(fitted)[: target.shape[0], : target.shape[1]]

    def draw_triangles(self, corners: np.ndarray, colors: np.ndarray) -> None:
        """Draw triangles (N, 3, 2) in order, interpolating their RGBA corner `colors` (N, 3, 4)."""
        self._canvas.renderer.draw_gouraud_triangles(self._create_pen(TEXT_COLOR, 0), corners, colors, self._to_px)

    def draw_text(
        self, point: ArrayLike, text: str, style: TextStyle, anchor: tuple[float, float] = (0.5, 0.5)
    ) -> None:
        """Draw text at a point of the panel. See `Canvas.draw_text`."""
        x_px, y_px = self._to_px.transform(point)
        self._canvas.draw_text((x_px / DPI, (self._canvas.renderer.height - y_px) / DPI), text, style, anchor)

    def get_point(self, across: float, up: float) -> np.ndarray:
        """Return the point at these fractions of the panel's width and height."""
        return np.array([self.x[0] + across * (self.x[1] - self.x[0]), self.y[0] + up * (self.y[1] - self.y[0])])

    def _create_pen(self, color: Color, width_pt: float) -> GraphicsContextBase:
        pen = self._canvas.renderer.new_gc()
        pen.set_foreground(color)
        pen.set_linewidth(width_pt)
        pen.set_clip_rectangle(self._box_px)
        return pen


@lru_cache(maxsize=1000)
def _render_text(text: str, size_pt: float, bold: bool) -> Image.Image:
    font = _load_font(size_pt, bold)
    glyphs = Image.new("L", (int(font.getlength(text)) + 1, sum(font.getmetrics())))
    ImageDraw.Draw(glyphs).text((0, 0), text, 255, font)
    return glyphs


@cache
def _load_font(size_pt: float, bold: bool) -> ImageFont.FreeTypeFont:
    file = f"{matplotlib.get_data_path()}/fonts/ttf/DejaVuSans{'-Bold' * bold}.ttf"
    return ImageFont.truetype(file, round(size_pt * _PX_PER_PT), layout_engine=ImageFont.Layout.BASIC)
