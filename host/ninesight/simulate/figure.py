"""Dresses a skeleton as a figure of capsules, with random build, clothes, face, hair and carried objects."""

from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np

from ninesight.focus.arrays import Float32Array
from ninesight.simulate.capsules import TEXTURE_PX, Style
from ninesight.simulate.random_poses import ARMS, LEGS, normalize
from ninesight.simulate.skeleton import Array, Joint

_PLAIN, _TORSO, _SLEEVE, _TROUSERS, _SKIN = range(5)  # texture indices


@dataclass(frozen=True)
class Figure:
    """The arguments of `draw_capsules` at each time."""

    ends_mm: Float32Array  # (times, capsules, 2, 3) in the rig frame
    styles: Float32Array  # (times, capsules, len(Style))
    textures: Float32Array
    shading: Float32Array


def sample_figure(rng: np.random.Generator, joints_mm: Array, body_scale: float) -> Figure:
    """`joints_mm` is as `sample_joints` gives it, already scaled by `body_scale` and positioned."""
    builder = _FigureBuilder(rng, joints_mm / body_scale)
    builder.add_torso()
    builder.add_head()
    for arm, side in zip(ARMS, (-1, 1), strict=True):
        builder.add_arm(builder.joints[arm], side)
    if rng.random() < 0.95:
        builder.add_legs()
    ends_mm, styles = np.stack(builder.ends, axis=1) * body_scale, np.stack(builder.styles, axis=1)
    styles[..., [Style.START_RADIUS_MM, Style.END_RADIUS_MM]] *= body_scale

    direction = normalize(rng.normal((0, -0.35, 0.7), (0.55, 0.35, 0.3)))
    diffuse = 0.0 if rng.random() < 0.15 else rng.uniform(0.1, 0.8)
    falloff_per_mm = rng.uniform(0.0005, 0.006) * builder.is_infrared
    reference_mm = joints_mm[:, Joint.NECK, 2].mean() - rng.uniform(0, 150)
    shading = [1 - 0.7 * diffuse, *diffuse * direction, rng.uniform(9, 15), reference_mm, falloff_per_mm]
    return Figure(ends_mm.astype(np.float32), styles, builder.sample_textures(), np.array(shading, np.float32))


def _sample_noise(rng: np.random.Generator, sigma_x_px: float, sigma_y_px: float) -> Float32Array:
    noise = cv2.GaussianBlur(rng.standard_normal((TEXTURE_PX,) * 2, np.float32), (0, 0), sigma_x_px, None, sigma_y_px)
    return np.asarray(noise / noise.std(), np.float32)


def _sample_fabric(rng: np.random.Generator, albedo: float, is_torso: bool) -> Float32Array:
    """Grey levels to add to `albedo`: folds, and at random a pattern, a print or an open jacket."""
    texture = _sample_noise(rng, *rng.uniform(0.6, 3.5, 2)) * albedo * rng.choice([0.01, 0.05, 0.1, 0.18])
    v, u = np.mgrid[:TEXTURE_PX, -TEXTURE_PX // 2 : TEXTURE_PX // 2]
    contrast, kind = (rng.uniform(10, 240) - albedo) * rng.uniform(0.2, 1), rng.random()
    if kind < 0.2:
        rate = rng.uniform(0.35, 2)
        texture += contrast * 0.5 * sum(np.sin(rate * axis) > 0 for axis in [(u,), (v,), (u, v)][rng.integers(3)])
    elif kind < 0.3:
        texture += contrast * (_sample_noise(rng, *[rng.uniform(0.8, 3.5)] * 2) > rng.uniform(0, 1.2))
    if is_torso and rng.random() < 0.3:
        patch = (abs(u - rng.normal(0, 2)) < rng.uniform(3, 13)) & (abs(v - rng.uniform(8, 24)) < rng.uniform(2, 10))
        texture += (rng.uniform(0, 255) - albedo) * patch * (_sample_noise(rng, 1, 1) > rng.uniform(-1.5, 0.5))
    if is_torso and rng.random() < 0.3:
        opening = abs(u - rng.normal(0, 1.5)) < rng.choice([0.6, 1.5, 4, 7]) - v * rng.uniform(0, 0.15)
        texture[opening] = rng.uniform(10, 240) - albedo
    return texture


class _FigureBuilder:
    """Collects capsules. Lengths are in millimetres for a person 1750 mm tall."""

    def __init__(self, rng: np.random.Generator, joints_mm: Array) -> None:
        self.rng, self.joints = rng, joints_mm.swapaxes(0, 1)
        self.ends: list[Array] = []
        self.styles: list[Float32Array] = []
        self.girth = rng.uniform(0.8, 1.2) if rng.random() < 0.8 else rng.uniform(1.1, 1.5)
        self.is_infrared = rng.random() < 0.12  # dyes vanish, and the illuminator's falloff shades the body
        self.is_stylized = rng.random() < 0.25  # no face, fingers or tailoring
        tones = rng.uniform((45, 8, 10, 8), (225, 235, 170, 110))
        if rng.random() < 0.25:
            tones[1] = rng.uniform(5, 45)
        if self.is_infrared or rng.random() < 0.1:
            tones = (rng.uniform(40, 170) + rng.normal(0, rng.choice([0.5, 5, 15]), 4)).clip(5)
        self.skin, self.shirt, self.trousers, self.hair = tones
        self.roughness_mm = float(rng.choice([0, 2, 4, 7]))
        sleeve_fractions = [0, rng.uniform(0.2, 0.5), rng.uniform(0.5, 0.9), 1]
        self.sleeve_fraction = float(rng.choice(sleeve_fractions, p=[0.07, 0.38, 0.1, 0.45]))
        self.shadow = rng.uniform(0.1, 0.5) * (rng.random() < 0.45)
        self.shadow_offset_mm = np.append(rng.normal((0, 25), 30), 70)

        shoulders = self.joints[ARMS[1, 0]] - self.joints[ARMS[0, 0]]
        self.half_width_mm = float(np.linalg.norm(shoulders, axis=-1).mean() / 2)
        self.down = normalize(self.joints[Joint.PELVIS] - self.joints[Joint.NECK])
        self.forward = normalize(np.cross(self.down, shoulders))
        self.across = np.cross(self.forward, self.down)

    def add(
        self, start: Array, end: Array, radii_mm: tuple, albedo: float, texture: int = _PLAIN, **style: float
    ) -> None:
        self.ends.append(np.stack([start, end], axis=1))
        styles = np.empty((len(start), len(Style)), np.float32)
        roughness_mm = self.roughness_mm * (texture in (_TORSO, _SLEEVE, _TROUSERS))
        styles[:] = 0, 0, 1, 1, albedo, texture, self.rng.uniform(0, 500), roughness_mm
        styles[:, 0], styles[:, 1] = radii_mm
        for name, value in style.items():
            styles[:, Style[name.upper()]] = value
        self.styles.append(styles)

    def sample_textures(self) -> Float32Array:
        rng = self.rng
        torso, trousers = _sample_fabric(rng, self.shirt, True), _sample_fabric(rng, self.trousers, False) / 2
        sleeve = np.roll(torso, TEXTURE_PX // 2, axis=1) * rng.choice([0.3, 1, 1])
        skin = _sample_noise(rng, 1.5, 1.5) * self.skin * rng.uniform(0, 0.08)
        gain = rng.uniform(0, 0.3) if self.is_infrared else 1
        textures = [0 * skin, gain * torso, gain * sleeve, gain * trousers, skin]
        return np.array([*textures, _sample_noise(rng, *rng.uniform(0.8, 2.5, 2))], np.float32)

    def add_torso(self) -> None:
        rng, neck, pelvis = self.rng, self.joints[Joint.NECK], self.joints[Joint.PELVIS]
        spine_mm = float(np.linalg.norm(pelvis - neck, axis=-1).mean())
        chest_mm = self.half_width_mm * rng.uniform(0.8, 1.02) * self.girth**0.4
        waist_mm, hips_mm = chest_mm * rng.uniform((0.78, 0.88), (1.05, 1.12)) * self.girth**0.3
        depth_ratio = rng.uniform(0.55, 0.8)
        # An elliptic cross-section shows this fraction of its width.
        visible = np.hypot(np.hypot(*self.across[:, :2].T), depth_ratio * self.across[:, 2])
        thickness = depth_ratio / visible**2
        hem_mm = spine_mm + (rng.uniform(-90, 90) if rng.random() < 0.85 else rng.uniform(90, 450))
        sections = [(55, chest_mm), (0.6 * spine_mm, waist_mm), (hem_mm, hips_mm)]
        for (top_mm, top_radius), (bottom_mm, bottom_radius) in pairwise(sections):
            ends, radii_mm = (neck + top_mm * self.down, neck + bottom_mm * self.down), (top_radius, bottom_radius)
            cap = 0.8 if self.is_stylized else 0.55 if top_mm == 55 else 0.15
            style = {"thickness": thickness, "cap_length": cap, "texture_offset_mm": top_mm}
            self.add(*ends, tuple(visible * radius for radius in radii_mm), self.shirt, _TORSO, **style)
        radii_mm = (0.93 * hips_mm * visible,) * 2
        ends = pelvis - 90 * self.down, pelvis + 70 * self.down
        self.add(*ends, radii_mm, self.trousers, _TROUSERS, thickness=thickness, cap_length=0.5)
        slope_mm, radius_mm = rng.uniform(0, 50) * (not self.is_stylized), rng.uniform(42, 60) * self.girth**0.5
        for shoulder in self.joints[ARMS[:, 0]]:
            self.add(neck - slope_mm * self.down, shoulder, (radius_mm, radius_mm), self.shirt, _SLEEVE)
        if rng.random() < 0.08:  # backpack
            top = neck - 170 * self.forward + 120 * self.down
            self.add(top, top + 220 * self.down, (125, 140), rng.uniform(10, 200), _TROUSERS)
        if rng.random() < 0.25:  # on the wall
            offset_mm = np.append(rng.normal(0, (220, 70)), 600)
            for end, radius_mm in ((pelvis + 500 * self.down, 270), (self.joints[Joint.HEAD], 130)):
                self.add(neck + offset_mm, end + offset_mm, (radius_mm, radius_mm), -rng.uniform(0.1, 0.35))

    def add_head(self) -> None:
        rng, neck, head = self.rng, self.joints[Joint.NECK], self.joints[Joint.HEAD]
        down = normalize(neck - head + 60 * self.down)
        across = normalize(np.cross(self.forward + rng.normal(0, 0.45) * self.across, down))
        axes = np.stack([across, down, np.cross(down, across)], axis=1)
        size = rng.uniform(0.88, 1.18)

        def add_part(start_mm: tuple, end_mm: tuple, radii_mm: tuple, albedo: float, **style: float) -> None:
            start, end = (head + size * np.array(point_mm) @ axes for point_mm in (start_mm, end_mm))
            self.add(start, end, (size * radii_mm[0], size * radii_mm[1]), albedo, _SKIN, **style)

        neck_albedo = self.skin * rng.uniform(0.6, 1) if rng.random() < 0.8 else self.shirt
        self.add(neck + rng.uniform(0, 45) * self.forward - 25 * down, head, (rng.uniform(42, 62),) * 2, neck_albedo)
        add_part((0, -25, 5), (0, 42, 22), (76, rng.uniform(52, 76)), self.skin)
        if rng.random() < 0.88:
            radius_mm = rng.uniform(76, 94)
            add_part((0, -42, -8), (0, -15, -28), (radius_mm, radius_mm - 4), self.hair, roughness_mm=self.roughness_mm)
        if rng.random() < 0.22:  # long hair or a hood
            length_mm, albedo = rng.uniform(40, 220), rng.choice([self.hair, self.hair, self.shirt])
            add_part((0, -20, -45), (0, length_mm, -55), (98, rng.uniform(60, 115)), albedo)
        if rng.random() < 0.13:  # hat
            albedo, brim_mm = rng.uniform(10, 230), rng.uniform(70, 180)
            add_part((0, -rng.uniform(70, 120), 0), (0, -55, 0), (80, 92), albedo, cap_length=0.5)
            add_part((-brim_mm, -45, 60), (brim_mm, -45, 60), (14, 14), albedo)
        if self.is_stylized or self.is_infrared:
            return
        eye_albedo, eye_mm = self.skin * rng.uniform(0.15, 0.7), rng.choice([7, 10, 13, 19])
        for side in (-1, 1):
            add_part((side * 22, -4, 82), (side * 42, -4, 74), (eye_mm, eye_mm), eye_albedo)
            add_part((side * 76, -5, 0), (side * 72, 22, 5), (12, 9), self.skin * 0.9)
        add_part((0, 5, 86), (0, 32, 98), (8, 13), self.skin * rng.uniform(0.8, 1.15))
        add_part((-18, 62, 84), (18, 62, 84), (7, 7), self.skin * rng.uniform(0.4, 0.8))
        if rng.random() < 0.15:  # beard or mask
            add_part((-18, 72, 52), (18, 72, 52), (42, 42), rng.choice([self.hair, 220]))

    def add_arm(self, joints_mm: Array, side: int) -> None:
        shoulder, elbow, wrist, fingertip = joints_mm
        rng, points = self.rng, (shoulder, elbow, wrist)
        radii_mm = np.array([47, 38, 25]) * self.girth ** np.array([0.9, 0.8, 0.4]) * rng.uniform(0.92, 1.1)
        padding_mm = 3 + 2 * self.roughness_mm + rng.uniform(0, 5)
        sleeve_albedo = self.shirt * rng.uniform(0.88, 1.12)
        for index in range(2):
            start, end, bone_radii_mm = points[index], points[index + 1], radii_mm[index : index + 2]
            covered = min(2 * self.sleeve_fraction - index, 1)
            if covered < 1:
                self.add(start, end, tuple(bone_radii_mm), self.skin * rng.uniform(0.88, 1.05), _SKIN)
            if covered > 0:
                cuff = start + min(covered, 1 - 0.1 * index) * (end - start)
                cap = 0.6 if covered < 1 or index else 1
                self.add(start, cuff, tuple(bone_radii_mm + padding_mm), sleeve_albedo, _SLEEVE, cap_length=cap)
        if self.shadow:
            for start, end in ((shoulder, elbow), (elbow, fingertip)):
                self.add(start + self.shadow_offset_mm, end + self.shadow_offset_mm, (62, 55), -self.shadow)
        if rng.random() < 0.12:  # watch
            self.add(wrist + 0.1 * (elbow - wrist), wrist, (radii_mm[2] + 5,) * 2, rng.uniform(5, 90), cap_length=0.3)
        self._add_hand(wrist, fingertip, side)
        if rng.random() < 0.12:
            self._add_carried_object((wrist + fingertip) / 2, normalize(fingertip - wrist))

    def _add_hand(self, wrist: Array, fingertip: Array, side: int) -> None:
        rng, length = self.rng, fingertip - wrist
        albedo = (
            self.skin * rng.uniform(0.92, 1.18) if self.is_infrared or rng.random() < 0.94 else rng.uniform(10, 230)
        )
        if self.is_stylized or rng.random() < 0.25:  # mitten or fist
            radii_mm = rng.uniform((28, 22), (48, 46))
            self.add(wrist + 0.2 * length, wrist + rng.uniform(0.45, 0.9) * length, tuple(radii_mm), albedo, _SKIN)
            return
        along = normalize(length)
        thumbward = normalize(np.cross(along, side * self.forward + rng.normal(0, 0.7, 3)))
        palmward, spread, curl = np.cross(along, thumbward), rng.uniform(0, 0.3), rng.choice([0, 0.1, 0.5, 1.3])
        for offset in (-1.0, 1.0):
            ends = wrist + 0.1 * length + 8 * offset * thumbward, wrist + 0.45 * length + 20 * offset * thumbward
            self.add(*ends, (22, 22), albedo, _SKIN)
        for offset, finger_mm in ((-1.5, 68), (-0.5, 85), (0.5, 90), (1.5, 82)):
            knuckle = wrist + 0.52 * length + 20 * offset * thumbward
            direction = normalize(along + spread * offset * thumbward + curl * palmward)
            self.add(knuckle, knuckle + finger_mm / (1 + 0.4 * curl) * direction, (10.5, 8.5), albedo)
        base = wrist + 0.18 * length + 22 * thumbward
        self.add(base, base + 90 * normalize(along + (0.4 + 3 * spread) * thumbward), (16, 10), albedo)

    def _add_carried_object(self, palm: Array, along: Array) -> None:
        rng, albedo, down = self.rng, self.rng.uniform(5, 240), np.array([0, 1.0, 0])
        match rng.choice(4, p=[0.45, 0.25, 0.15, 0.15]):
            case 0:  # phone or cup
                start = palm + rng.normal(0, 18, 3)
                self.add(start, start + rng.uniform(50, 120) * along, (35, 35), albedo, cap_length=0.2, thickness=0.5)
            case 1:  # bag
                top, radius_mm = palm + rng.uniform(90, 200) * down, rng.uniform(70, 170)
                self.add(palm, top, (6, 12), albedo)
                self.add(top, top + 250 * down, (radius_mm,) * 2, albedo, _TROUSERS, cap_length=0.2, thickness=0.4)
            case 2:  # stick
                direction = normalize(along + rng.normal(0, 0.8, 3))
                self.add(palm - 80 * direction, palm + rng.uniform(250, 800) * direction, (12, 12), albedo)
            case _:  # book or parcel
                start, radius_mm = palm + rng.normal(0, 50, 3), rng.uniform(60, 130)
                self.add(start, start - 160 * down, (radius_mm,) * 2, albedo, cap_length=0.1, thickness=0.2)

    def add_legs(self) -> None:
        thigh_mm, knee_mm, ankle_mm = np.array([84, 60, 45]) * self.girth**0.8
        shin_albedo = self.skin if self.rng.random() < 0.15 else self.trousers
        for hip, knee, ankle in self.joints[LEGS]:
            self.add(hip, knee, (thigh_mm, knee_mm), self.trousers, _TROUSERS)
            self.add(knee, ankle, (knee_mm, ankle_mm), shin_albedo, _TROUSERS)
