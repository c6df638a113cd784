// A zoomed image whose pixels can be clicked. All drawing is HTML from the server; this only reports clicks.
export default function ({ data, parentElement, setTriggerValue }) {
  const holder = parentElement.querySelector(".fw-grid");
  holder.innerHTML = data.html;
  holder.onclick = (event) => {
    const frame = holder.querySelector("img").getBoundingClientRect();
    const cell = (offset, length, count) => Math.min(count - 1, Math.max(0, Math.floor((offset / length) * count)));
    setTriggerValue("clicked", [
      cell(event.clientY - frame.top, frame.height, data.rows),
      cell(event.clientX - frame.left, frame.width, data.columns),
    ]);
  };
}
