// What outlasts a reload and a restart of the server. It stays in this browser, so no other visitor can reach it.

const database = new Promise((resolve, reject) => {
  const request = indexedDB.open("filmsarc");
  request.onupgradeneeded = () => request.result.createObjectStore("values");
  request.onsuccess = () => resolve(request.result);
  request.onerror = () => reject(request.error);
});

async function transact(mode, use) {
  const transaction = (await database).transaction("values", mode);
  const request = use(transaction.objectStore("values"));
  return new Promise((resolve, reject) => {
    transaction.oncomplete = () => resolve(request.result);
    transaction.onabort = () => reject(transaction.error);
  });
}

export const load = (key) => transact("readonly", (store) => store.get(key)).catch(() => undefined);
export const save = (key, value) => transact("readwrite", (store) => store.put(value, key));
export const remove = (key) => transact("readwrite", (store) => store.delete(key)).catch(console.warn);
