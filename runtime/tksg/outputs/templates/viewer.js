// Films: zoom, pan, window and level. Only what is in view is drawn, so a large film costs no more than a small one.
const KEPT_FILMS = 6;
const fullFilms = new Map(); // address -> promise of a Picture, the last used last
const viewer = { study: null, panes: [], active: null, paired: false };

// 16-bit samples, with copies of half the size, a quarter and so on, made when they are first needed.
class Picture {
  constructor(columns, rows, samples) {
    Object.assign(this, { columns, rows, samples });
  }

  get half() {
    if (this.smaller) return this.smaller;
    const { columns: wide, samples } = this,
      columns = wide >> 1,
      rows = this.rows >> 1;
    const means = new Uint16Array(columns * rows);
    for (let y = 0, to = 0; y < rows; y++) {
      for (let x = 0, at = 2 * y * wide; x < columns; x++, at += 2) {
        means[to++] = (samples[at] + samples[at + 1] + samples[at + wide] + samples[at + wide + 1]) >> 2;
      }
    }
    return (this.smaller = new Picture(columns, rows, means));
  }

  // The smallest copy that still has this many columns.
  atLeast(columns) {
    return this.columns >> 1 >= Math.max(columns, 1) && this.rows > 1 ? this.half.atLeast(columns) : this;
  }

  shaded(shades, left, top, columns, rows) {
    const image = new ImageData(columns, rows),
      pixels = new Uint32Array(image.data.buffer),
      { samples } = this;
    for (let y = 0, to = 0; y < rows; y++) {
      for (let x = 0, at = (top + y) * this.columns + left; x < columns; x++) pixels[to++] = shades[samples[at++]];
    }
    const canvas = make("canvas", { width: columns, height: rows });
    canvas.getContext("2d").putImageData(image, 0, 0);
    return canvas;
  }
}

const jpegAddress = (film) => `data:image/jpeg;base64,${film.jpeg}`;

async function preview(film) {
  const image = make("img", { src: jpegAddress(film) });
  await image.decode();
  const { naturalWidth: width, naturalHeight: height } = image;
  const context = make("canvas", { width, height }).getContext("2d", { willReadFrequently: true });
  context.drawImage(image, 0, 0);
  const { data } = context.getImageData(0, 0, width, height);
  return new Picture(
    width,
    height,
    new Uint16Array(width * height).map((_, at) => 257 * data[4 * at]),
  );
}

function fullFilm(study, film) {
  const address = `studies/${study.key}/films/${film.number}?revision=${study.revision}`;
  const loading =
    fullFilms.get(address) ??
    call(address).then(
      async (response) =>
        new Picture(
          +response.headers.get("Columns"),
          +response.headers.get("Rows"),
          new Uint16Array(await response.arrayBuffer()),
        ),
    );
  fullFilms.delete(address);
  fullFilms.set(address, loading);
  if (fullFilms.size > KEPT_FILMS) fullFilms.delete(fullFilms.keys().next().value);
  loading.catch(() => fullFilms.delete(address));
  return loading;
}

const filmName = (film) => [film.projection, film.view].filter(Boolean).join(" ") || "film";
const filmLabel = (film, index) => `${index + 1} ${capital(filmName(film))}${film.used ? "" : ", not used"}`;

class Pane {
  constructor(study, index) {
    Object.assign(this, { study, index, film: study.films[index], picture: null, pointers: new Map() });
    this.canvas = make("canvas", { role: "img", ariaLabel: `Film ${filmLabel(this.film, index)}` });
    this.marks = make("div.marks", {});
    this.stage = make("div.stage", {}, this.canvas, this.marks);
    this.caption = make("figcaption", {});
    this.element = make("figure", {}, this.stage, this.caption);
    this.reset();
    this.listen();
    this.loaded = this.load();
  }

  async load() {
    const { film, study } = this,
      original = MODE === "review" && !film.problem;
    this.describe(original ? "loading" : "");
    const small =
      film.jpeg &&
      preview(film).then(
        (picture) => this.picture || this.show(picture, original ? "loading" : ""),
        () => {},
      );
    if (!original) return small;
    try {
      await new Promise((resolve) => setTimeout(resolve, 40)); // a held key passes over studies faster than films decode
      if (this.element.isConnected) this.show(await fullFilm(study, film), "full");
    } catch (error) {
      await small;
      film.problem = error.message;
      this.describe("");
    }
  }

  show(picture, stage) {
    this.picture = picture;
    this.describe(stage);
    this.draw();
  }

  describe(stage) {
    const { film, picture } = this,
      size = picture && `${picture.columns} × ${picture.rows}`;
    const missing = MODE === "file" ? "no preview here: tksg review opens the file" : "no picture";
    const quality = { full: size, loading: "loading the full film", "": picture ? `preview, ${size}` : missing }[stage];
    const problem = film.problem !== film.reason && film.problem;
    this.element.dataset.stage = stage;
    fill(
      this.caption,
      make("span", {}, `${filmLabel(film, this.index)} · `, make("bdi", {}, film.name), ` · ${quality}`),
      film.reason && make("span.note", {}, film.reason),
      problem &&
        make(
          "span.warning",
          {},
          `${problem}${picture ? " This is the preview that was kept with the draft." : ""} `,
          make("bdi", {}, film.path),
        ),
    );
  }

  reset() {
    Object.assign(this, { zoom: 1, x: 0.5, y: 0.5 }); // x and y: the point of the film that is in the middle
    this.setWindow(0.5, 1, false);
  }

  setWindow(level, width, inverted = this.inverted) {
    Object.assign(this, { level: clamp(level, 0, 1), width: clamp(width, 0.02, 2), inverted, shades: null });
    if (this === viewer.active) showTools();
    this.redraw();
  }

  // Where the film lies on the stage, in CSS pixels.
  get frame() {
    const { clientWidth, clientHeight } = this.stage,
      { columns, rows } = this.picture;
    const scale = this.zoom * Math.min(clientWidth / columns, clientHeight / rows);
    const width = scale * columns,
      height = scale * rows;
    return { left: clientWidth / 2 - this.x * width, top: clientHeight / 2 - this.y * height, width, height };
  }

  pan(across, down) {
    if (!this.picture) return;
    const { width, height } = this.frame;
    this.x = clamp(this.x - across / width, 0, 1);
    this.y = clamp(this.y - down / height, 0, 1);
    this.redraw();
  }

  // About a point, given from the middle of the stage.
  zoomBy(factor, across = 0, down = 0) {
    const before = this.zoom;
    this.zoom = clamp(before * factor, 1, 32);
    this.pan(across * (1 - this.zoom / before), down * (1 - this.zoom / before));
    if (this.zoom === 1) this.x = this.y = 0.5;
  }

  redraw() {
    this.pending ??= requestAnimationFrame(() => this.draw());
  }

  draw() {
    cancelAnimationFrame(this.pending);
    this.pending = null;
    if (!this.picture || !this.stage.clientWidth || !this.stage.clientHeight) return;
    const { canvas, frame } = this,
      ratio = devicePixelRatio;
    for (const [name, value] of Object.entries(frame)) this.marks.style[name] = `${value}px`;
    this.stage.classList.toggle("zoomed", this.zoom > 1);
    canvas.width = this.stage.clientWidth * ratio;
    canvas.height = this.stage.clientHeight * ratio;
    const picture = this.picture.atLeast(frame.width * ratio);
    const across = (frame.width * ratio) / picture.columns,
      down = (frame.height * ratio) / picture.rows;
    const column = (x) => clamp(Math.floor((x - frame.left * ratio) / across), 0, picture.columns);
    const row = (y) => clamp(Math.floor((y - frame.top * ratio) / down), 0, picture.rows);
    const left = column(0),
      top = row(0),
      columns = column(canvas.width + across) - left,
      rows = row(canvas.height + down) - top;
    canvas
      .getContext("2d")
      .drawImage(
        picture.shaded(this.table(), left, top, columns, rows),
        frame.left * ratio + left * across,
        frame.top * ratio + top * down,
        columns * across,
        rows * down,
      );
  }

  // An opaque grey pixel for each sample.
  table() {
    const { level, width, inverted } = this;
    return (this.shades ??= new Uint32Array(65536).map((_, sample) => {
      const grey = Math.round(255 * clamp((sample / 65535 - level) / width + 0.5, 0, 1));
      return 0xff000000 | (0x010101 * (inverted ? 255 - grey : grey));
    }));
  }

  listen() {
    const { stage, pointers } = this;
    stage.oncontextmenu = (event) => event.preventDefault();
    stage.ondblclick = () => this.reset();
    stage.onpointerdown = (event) => {
      activate(this);
      stage.setPointerCapture(event.pointerId);
      pointers.set(event.pointerId, event);
    };
    stage.onpointerup = stage.onpointercancel = (event) => pointers.delete(event.pointerId);
    stage.onpointermove = (event) => {
      const last = pointers.get(event.pointerId);
      if (!last) return;
      pointers.set(event.pointerId, event);
      const across = event.x - last.x,
        down = event.y - last.y;
      const finger = [...pointers.values()].find((other) => other !== event);
      const spread = (point) => Math.hypot(point.x - finger.x, point.y - finger.y) || 1;
      if (finger) this.zoomBy(spread(event) / spread(last));
      else if (event.buttons & 2 || event.shiftKey) this.setWindow(this.level + down / 600, this.width + across / 400);
      else this.pan(across, down);
    };
    stage.addEventListener(
      "wheel",
      (event) => {
        if (!event.ctrlKey && byId("study").scrollHeight > byId("study").clientHeight) return; // the wheel scrolls then
        event.preventDefault();
        const box = stage.getBoundingClientRect();
        this.zoomBy(
          2 ** (-clamp(event.deltaY, -100, 100) / 300),
          event.x - box.x - box.width / 2,
          event.y - box.y - box.height / 2,
        );
      },
      { passive: false },
    );
  }
}

function activate(pane) {
  viewer.active = pane;
  for (const other of viewer.panes) other.element.classList.toggle("active", other === pane);
  showTools();
}

function showTools() {
  byId("level").value = viewer.active.level;
  byId("width").value = viewer.active.width;
  byId("invert").ariaPressed = viewer.active.inverted;
}

// The film, and with `paired` the one after it. A pane that stays keeps its zoom and window.
function showFilm(index) {
  const { study } = viewer,
    count = study.films.length;
  if (!study.films[index]) return;
  const first = viewer.paired ? clamp(index, 0, Math.max(count - 2, 0)) : index;
  const wanted = viewer.paired && count > 1 ? [first, first + 1] : [first];
  viewer.panes = wanted.map(
    (at) => viewer.panes.find((pane) => pane.study === study && pane.index === at) ?? new Pane(study, at),
  );
  fill(
    byId("panes"),
    viewer.panes.map((pane) => pane.element),
  );
  [...byId("strip").children].forEach((tab, at) => (tab.ariaPressed = wanted.includes(at)));
  byId("pair").ariaPressed = viewer.paired;
  activate(viewer.panes.find((pane) => pane.index === index));
  for (const pane of viewer.panes) pane.redraw();
  showEvidence();
}

function showFilms(study) {
  viewer.study = study;
  fill(
    byId("strip"),
    study.films.map((film, index) =>
      make(
        "button",
        { onclick: () => showFilm(index) },
        film.jpeg && make("img", { src: jpegAddress(film), alt: "" }),
        make("span", {}, filmLabel(film, index), film.problem && make("span.note", {}, "File moved or changed")),
      ),
    ),
  );
  byId("strip").hidden = byId("pair").hidden = study.films.length < 2;
  showFilm(0);
}

new ResizeObserver(() => viewer.panes.forEach((pane) => pane.redraw())).observe(byId("panes"));
byId("zoom-in").onclick = () => viewer.active.zoomBy(1.5);
byId("zoom-out").onclick = () => viewer.active.zoomBy(1 / 1.5);
byId("reset").onclick = () => viewer.active.reset();
byId("invert").onclick = () =>
  viewer.active.setWindow(viewer.active.level, viewer.active.width, !viewer.active.inverted);
byId("level").oninput = byId("width").oninput = () =>
  viewer.active.setWindow(+byId("level").value, +byId("width").value);
byId("pair").onclick = () => {
  viewer.paired = !viewer.paired;
  showFilm(viewer.active.index);
};
