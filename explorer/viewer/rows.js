// Python sends a long list with its fields' names only once (draw/data/schema.py). This gives each row its names back.

/** Changes `value` in place where it can. @param {any} value @returns {any} */
export function unpack(value) {
  if (value === null || typeof value !== "object") return value;
  if (value.$fields) return value.rows.map((/** @type {unknown[]} */ row) => named(value.$fields, row));
  if (Array.isArray(value) && typeof value[0] === "number") return value;
  for (const key of Object.keys(value)) value[key] = unpack(value[key]);
  return value;
}

/** @param {string[]} fields @param {unknown[]} row */
function named(fields, row) {
  /** @type {Record<string, unknown>} */
  const object = {};
  for (let index = 0; index < fields.length; index++) object[fields[index]] = unpack(row[index]);
  return object;
}
