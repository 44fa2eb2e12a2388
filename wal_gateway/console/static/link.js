// Posts the link's secret, which is the address's fragment. That shows the request and answers nothing.

const form = document.getElementById("open");
form.elements.link.value = location.hash.slice(1);
history.replaceState(null, "", location.pathname);
form.submit();
