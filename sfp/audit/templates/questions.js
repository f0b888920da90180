"use strict";

const element = (id) => document.getElementById(id);
const task = JSON.parse(element("task").textContent);
const CANNOT_TELL = "";

// Where the values are numbers themselves, the key 1 for the value 0 would invite wrong answers.
const DIGIT_KEYS = { values: [..."123456789abcdefghijk"], cannotTell: "0" };
const LETTER_KEYS = { values: [..."abcdefghijklmnopqrtv"], cannotTell: "x" };

// `answers` has a value, or CANNOT_TELL, for each question so far.
let state = { values: task.values, answers: [] };

function restore() {
  try {
    state = JSON.parse(localStorage.getItem(task.storageKey)) ?? state;
  } catch {
    element("forgetful").hidden = false;
  }
}

function update(changes) {
  state = { ...state, ...changes };
  try {
    localStorage.setItem(task.storageKey, JSON.stringify(state));
  } catch {
    element("forgetful").hidden = false;
  }
  draw();
}

const isNamed = () => state.values.length > 0;
const isFinished = () => state.answers.length === task.questions.length;
const keys = () => (state.values.some((value) => /^\d+$/.test(value)) ? LETTER_KEYS : DIGIT_KEYS);
const mayRename = () => task.values.length === 0;

function answer(value) {
  if (!isFinished()) update({ answers: [...state.answers, value] });
}

function undo() {
  if (state.answers.length > 0) update({ answers: state.answers.slice(0, -1) });
  else if (mayRename()) update({ values: [] });
}

// Drawing

function draw() {
  const done = state.answers.length;
  const total = task.questions.length;
  element("progress").max = total;
  element("progress").value = done;
  element("count").textContent = `${done} of ${total} answered`;

  element("naming").hidden = isNamed();
  element("asking").hidden = !isNamed() || isFinished();
  element("finished").hidden = !isFinished();
  element("controls").hidden = !isNamed();
  element("undo").disabled = done === 0 && !mayRename();
  element("save").disabled = done === 0;
  element("save").classList.toggle("main", isFinished());

  if (!isNamed()) element("names").focus();
  else if (isFinished()) drawTally();
  else drawQuestion(task.questions[done]);
}

function drawQuestion(question) {
  element("picture").src = question.url;
  element("picture").classList.toggle("coarse", question.coarse);
  element("path").textContent = question.path;

  // The buttons outlive a question, so that one which has the focus keeps it.
  const choices = element("choices");
  if (choices.dataset.values === state.values.join("|")) return;
  choices.dataset.values = state.values.join("|");
  const buttons = state.values.map((value, number) => choiceButton(keys().values[number], value));
  choices.replaceChildren(...buttons, choiceButton(keys().cannotTell, CANNOT_TELL));
}

function choiceButton(key, value) {
  const hint = document.createElement("kbd");
  hint.textContent = key.toUpperCase();
  const button = document.createElement("button");
  button.append(hint, " ", value || "Cannot tell");
  button.classList.toggle("main", value !== CANNOT_TELL);
  button.addEventListener("click", () => answer(value));
  return button;
}

function drawTally() {
  const counts = [...state.values, CANNOT_TELL].map((value) => {
    const count = state.answers.filter((each) => each === value).length;
    return `${value || "cannot tell"}: ${count}`;
  });
  element("tally").textContent = counts.join("; ");
}

// Naming the values, where the command was given none

function problemWith(values) {
  const lowered = values.map((value) => value.toLowerCase());
  const reserved = lowered.find((value) => task.reserved.includes(value));
  if (values.length < 2) return "Give two values or more.";
  if (values.length > task.mostValues) return `Give at most ${task.mostValues} values.`;
  if (new Set(lowered).size < values.length) return "Give each value once.";
  if (reserved) return `Leave out "${reserved}". "Cannot tell" is always offered.`;
  return "";
}

function nameValues(event) {
  event.preventDefault();
  const typed = element("names").value.split(/[,|]/);
  const values = typed.map((value) => value.trim()).filter(Boolean);
  const problem = problemWith(values);
  element("problem").textContent = problem;
  if (!problem) update({ values });
}

// Saving

function csvCell(text) {
  // An apostrophe keeps a spreadsheet from running the text as a formula.
  const inert = text.replace(/^[=+\-@]/, "'$&");
  return `"${inert.replaceAll('"', '""')}"`;
}

function save() {
  if (state.answers.length === 0) return;
  const lines = task.questions.map((question, number) => {
    const attribute = state.answers[number] ?? CANNOT_TELL;
    const cells = [question.path, attribute, question.asked, state.values.join("|")];
    return cells.map(csvCell).join(",");
  });
  const text = ["path,attribute,asked,choices", ...lines, ""].join("\n");
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
  link.download = "answers.csv";
  link.click();
}

// The keyboard

function onKey(event) {
  // A key that is held down would answer for images that nobody has seen.
  if (event.repeat && isNamed()) return event.preventDefault();
  if (!isNamed() || event.ctrlKey || event.metaKey || event.altKey) return;

  const key = event.key.toLowerCase();
  const value = state.values[keys().values.indexOf(key)];
  if (value !== undefined) answer(value);
  else if (key === keys().cannotTell) answer(CANNOT_TELL);
  else if (key === "u" || key === "backspace") undo();
  else if (key === "s") save();
  else return;
  event.preventDefault();
}

document.addEventListener("keydown", onKey);
element("naming").addEventListener("submit", nameValues);
element("undo").addEventListener("click", undo);
element("save").addEventListener("click", save);
restore();
draw();
