// Searches for a file's content. The console hashes the file, and keeps nothing of it.

const field = document.getElementById("find-file");
const problem = document.getElementById("find-problem");
field.closest("[hidden]").hidden = false;

field.addEventListener("change", async () => {
  const [file] = field.files;
  if (!file) return;
  problem.hidden = true;
  try {
    if (file.size > field.dataset.maxBytes) throw new Error(field.dataset.tooLarge);
    const response = await fetch(field.dataset.action, { method: "POST", body: file });
    if (!response.ok) throw new Error(`The console answered ${response.status}. Reload the page and try again.`);
    location.assign((await response.json()).url);
  } catch (error) {
    Object.assign(problem, { hidden: false, textContent: `The file was not searched for. ${error.message}` });
  }
  field.value = "";
});
