// Values as display text.

export const HEALTH_SEVERITIES = { ok: "good", degraded: "warn", unavailable: "bad" };

const REJECTION_REASONS = {
  cooldown: "within the cool-down",
  no_arm_movement: "no arm movement was tracked",
  no_person: "no person was found",
  outside_range: "outside the working distance",
  outside_zone: "outside its zones",
  repeated: "the same gesture continued",
};

export const formatReason = (reason) => REJECTION_REASONS[reason] ?? reason.replaceAll("_", " ");
export const formatPercent = (fraction) => `${Math.round(100 * fraction)}%`;
export const formatMetres = (mm) => (mm ? `${(mm / 1000).toFixed(2)} m` : "–");
export const formatCount = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
export const formatTime = (time) => new Date(time).toLocaleTimeString([], { hourCycle: "h23", timeStyle: "medium" });
export const formatDate = (time) => new Date(time).toLocaleDateString([], { year: "numeric", month: "short", day: "numeric" });
export const formatDateTime = (time) => `${formatDate(time)} ${formatTime(time)}`;
export const formatRecentTime = (time) => (formatDate(time) === formatDate(Date.now()) ? formatTime(time) : formatDateTime(time));
export const capitalizeText = (text) => text.charAt(0).toUpperCase() + text.slice(1);
