// Draws each Plotly chart when it comes near the screen, and all of them before printing.
(() => {
  const waiting = new Set(document.querySelectorAll(".plotly-chart"));

  const draw = (element) => {
    if (!waiting.delete(element)) return;
    const fail = (error) => {
      element.textContent = `This chart could not be drawn: ${error.message}`;
    };
    try {
      const { data, layout, frames } = JSON.parse(element.querySelector("script").textContent);
      if (element.clientWidth < 500) {
        // On a phone, a legend at the side and the usual margins would leave no room.
        layout.legend = { ...layout.legend, orientation: "h", x: 0, y: -0.25, yanchor: "top" };
        layout.margin = { ...layout.margin, l: 10, r: 10 };
        layout.title = { ...layout.title, font: { size: 13 }, x: 0 };
      }
      const config = { responsive: true, displayModeBar: false };
      Plotly.newPlot(element, { data, layout, frames, config }).catch(fail);
    } catch (error) {
      fail(error);
    }
  };

  const observer = new IntersectionObserver(
    (entries) => entries.filter((entry) => entry.isIntersecting).forEach((e) => draw(e.target)),
    { rootMargin: "600px" },
  );
  waiting.forEach((element) => observer.observe(element));

  // A chart keeps the width that it was drawn at, so on paper it is scaled like a picture.
  addEventListener("beforeprint", () => {
    [...waiting].forEach(draw);
    for (const svg of document.querySelectorAll(".plotly-chart .main-svg")) {
      svg.setAttribute("viewBox", `0 0 ${svg.getAttribute("width")} ${svg.getAttribute("height")}`);
    }
  });
  addEventListener("afterprint", () => {
    document.querySelectorAll(".main-svg").forEach((svg) => svg.removeAttribute("viewBox"));
  });
})();
