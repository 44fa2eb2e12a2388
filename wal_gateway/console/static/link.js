// Posts the link's secret, which is its fragment. That shows the request, and answers nothing.

const form = document.getElementById("open");
const secret = { type: "hidden", name: "link", value: location.hash.slice(1) };
form.append(Object.assign(document.createElement("input"), secret));
history.replaceState(null, "", location.pathname);
form.submit();
