// Undoes the packing of __init__.py and columns.py.

function inflated(name) {
  const text = atob(document.getElementById(`packed-${name}`).textContent);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip")));
}

function unpackColumn(bytes) {
  const size = bytes.length / 4;
  const column = new Int32Array(size);
  for (let i = 0, value = 0; i < size; i++) {
    const step = bytes[i] | (bytes[size + i] << 8) | (bytes[2 * size + i] << 16) | (bytes[3 * size + i] << 24);
    column[i] = value += (step >>> 1) ^ -(step & 1);
  }
  return column;
}

/** Rank 0 stands for an unknown value, and rank 1 for zero. */
function valueOfRank(rank, decades) {
  if (rank < 2) return rank ? 0 : null;
  const [firstRank, firstMantissa, exponent] = decades.findLast(([first]) => first <= rank);
  return Number(`${firstMantissa + rank - firstRank}e${exponent}`);
}

/** For each column, a function from a row to its value. A column is unpacked when it is first read. */
function columnReaders(layout, buffer) {
  const length = buffer.byteLength / layout.length;
  const readers = layout.map(([name, decades], place) => {
    let column;
    const integer = (row) => (column ??= unpackColumn(new Uint8Array(buffer, place * length, length)))[row];
    return [name, decades ? (row) => valueOfRank(integer(row), decades) : integer];
  });
  return Object.fromEntries(readers);
}
