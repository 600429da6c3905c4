// Undoes the packing of __init__.py and columns.py.

const DECADES = 20;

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

function valueOfRank(rank, digits) {
  if (!rank) return null;
  const least = 10 ** (digits - 1);
  const decade = Math.floor((rank - 1) / (9 * least)) - DECADES;
  return Number(`${least + ((rank - 1) % (9 * least))}e${decade - digits + 1}`);
}

/** For each column, a function from a row to its value. A column is unpacked when it is first read. */
function columnReaders(layout, buffer) {
  const length = buffer.byteLength / layout.length;
  const readers = layout.map(([name, digits], place) => {
    let column;
    const integer = (row) => (column ??= unpackColumn(new Uint8Array(buffer, place * length, length)))[row];
    return [name, digits ? (row) => valueOfRank(integer(row), digits) : integer];
  });
  return Object.fromEntries(readers);
}
