// Links within the page. The address names what is shown, so Back and Forward work, and a link can be shared.

const departures = new Map(); // For each address, the link by which the reader left it.
let address = location.hash;

function reveal(hash) {
  const id = hash.slice(1);
  const isView = Object.hasOwn(data.views, id);
  const target = isView ? find("#calls") : document.getElementById(id);
  for (let fold = target?.closest("details"); fold; fold = fold.parentElement.closest("details")) fold.open = true;
  if (isView) showView(id);
  return target;
}

function arrive(target) {
  const focused = target.querySelector(":scope > summary") ?? target;
  if (focused.tabIndex < 0) focused.tabIndex = -1;
  focused.focus({ preventScroll: true });
  target.scrollIntoView();
}

function leaveBy(control, hash) {
  departures.set(address, { control, top: scrollY, view: shownView, restore: rememberView() });
  location.hash = address = hash;
  return reveal(hash);
}

function followLink(event) {
  const link = event.target.closest("a[href^='#']");
  if (link && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    arrive(leaveBy(link, link.hash));
    if (link.dataset.search) {
      find("#search").value = link.dataset.search;
      search();
    }
  }
  // Someone who selects a heading to copy it has not asked to fold what is under it.
  const heading = event.target.closest("summary");
  if (event.detail && heading?.contains(getSelection().anchorNode) && !getSelection().isCollapsed) event.preventDefault();
}

function followHistory() {
  if (location.hash === address) return;
  address = location.hash;
  const [target, left] = [reveal(address), departures.get(address)];
  if (left) {
    if (shownView) showView(left.view ?? find("#view").options[0].value);
    left.restore();
    left.control.focus({ preventScroll: true });
    scrollTo(0, left.top);
  } else if (target) arrive(target);
}
